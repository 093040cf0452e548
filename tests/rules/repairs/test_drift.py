"""A repaired row equals the row that was never damaged."""

import numpy as np
import pytest

from support.marks import crossed
from support.media import write_image, write_video
from support.processors import FAMILIES, load, random_model
from support.rows import IMAGE, PADDING, PER_TOKEN, by_hand, chat, drifted, tokenized

GRID = [[1, 16, 16]]
PAD_VALUES = {"input_ids": PADDING, "labels": -100, "attention_mask": 0, "mm_token_type_ids": 0}


@pytest.fixture
def image(tmp_path):
    return [write_image(tmp_path, "256x256.png")]


def padded(row, side, width=90, values=PAD_VALUES):
    room = width - len(row["input_ids"])
    return row | {k: [v] * room + row[k] if side == "left" else row[k] + [v] * room for k, v in values.items()}


def with_count(row, start=0):
    return row | {"position_ids": list(range(start, start + len(row["input_ids"])))}


def packed(first, second, **names):
    rows = [with_count(first), with_count(second)]
    lengths = [len(row["input_ids"]) for row in rows]
    offsets = {"seq_lens": lengths, "cu_seqlens": [0, lengths[0], sum(lengths)], "max_seqlen": max(lengths)}
    offsets["prompt_lens"] = [length - 3 for length in lengths]
    joined = {key: rows[0][key] + rows[1][key] for key in rows[0]}
    return joined | {key: offsets[key] for key in names or offsets}


def by_cumulative_mask(row):
    positions = np.cumsum(row["attention_mask"]) - 1
    return row | {"position_ids": positions.clip(min=0).tolist()}


def sized(row):
    length = len(row["input_ids"])
    return row | {"length": length, "prompt_len": length - 3, "prompt_lens": [length - 3], "response_len": 3}


SHAPES = {
    "plain": lambda row: row,
    "batch dimension": lambda row: row | {key: [row[key]] for key in PER_TOKEN},
    "right padding": lambda row: padded(sized(row), "right"),
    "left padding": lambda row: padded(sized(row), "left"),
    "padding without a mask": lambda row: padded(row, "right") | {"attention_mask": None},
    "offset that counts left padding": lambda row: padded(row, "left") | {"prompt_len": 87, "length": 90},
    "offsets": sized,
    "counted positions": with_count,
    "positions through the padding": lambda row: with_count(padded(row, "right")),
    "positions padded with 1": lambda row: padded(with_count(row), "left", values=PAD_VALUES | {"position_ids": 1}),
    "positions from the mask": lambda row: by_cumulative_mask(padded(row, "right")),
    "three equal axes": lambda row: row | {"position_ids": [with_count(row)["position_ids"]] * 3},
    "packed": lambda row: packed(row, row),
    "packed by positions alone": lambda row: packed(row, row, prompt_lens=True),
    "packed and padded": lambda row: padded(packed(row, row), "right", 170, PAD_VALUES | {"position_ids": 0}),
    "unknown columns": lambda row: (
        row | {"weights": [0.5 * m for m in row["mm_token_type_ids"]], "id": 77, "tags": [1]}
    ),
    "boolean mask": lambda row: row | {"loss_mask": [label != -100 for label in row["labels"]]},
    "loss on everything": lambda row: row | {"labels": row["input_ids"]},
    "a count of pads": lambda row: row | {"num_image_tokens": row["input_ids"].count(IMAGE)},
    "text beside the ids": lambda row: (
        row | {"text": f"<|vision_start|>{'<|image_pad|>' * row['input_ids'].count(IMAGE)}<|vision_end|>"}
    ),
}


@pytest.mark.parametrize(("shape", "pads"), crossed(SHAPES, [65, 63, 70, 1]))
def test_everything_moves_with_the_run(fix, image, shape, pads):
    damaged, clean = (SHAPES[shape](by_hand(count, grids=GRID, images=image)) for count in (pads, 64))
    (written,), result = fix([damaged])
    assert (written, result.status) == (clean, 0)


def test_an_empty_span(fix, image):
    assert fix([by_hand(0, grids=GRID, images=image)])[0] == [by_hand(64, grids=GRID, images=image)]


def test_only_the_ids_drifted(fix, image):
    clean = sized(by_hand(64, grids=GRID, images=image))
    assert fix([drifted(clean, {0: 1}, ["input_ids"])])[0] == [clean]


@pytest.mark.parametrize(
    ("sources", "pads", "safety"),
    [("grid", 65, "safe"), ("file", 63, "safe"), ("grid", 66, "unsafe"), ("file", 66, "unsafe"),
     ("grid file", 99, "safe"), ("grid pixels", 99, "safe")],
)  # fmt: skip
def test_how_sure_the_count_is(scan, fix, image, sources, pads, safety):
    known = {"grid": {"grids": GRID}, "file": {"images": image}, "pixels": {"pixel_values": [[0.0]] * 256}}
    columns = {key: value for source in sources.split() for key, value in known[source].items()}
    damaged, clean = by_hand(pads, **columns), by_hand(64, **columns)
    assert scan([damaged]).findings[0]["fix"] == safety
    assert fix([damaged])[0] == [clean if safety == "safe" else damaged]
    assert fix([damaged], "--unsafe")[0] == [clean]


def stray(row):
    return row | {"input_ids": [IMAGE, *row["input_ids"][1:]]}


DECLINED = {
    "span is broken": lambda image: stray(by_hand(65, grids=GRID)),
    "contradicts its stored grid": lambda image: by_hand(5, grids=[[1, 4, 4]], images=image),
    "pixel_values contradicts": lambda image: by_hand(65, grids=GRID, pixel_values=[[0.0]] * 260),
    "not constant over the run": lambda image: by_hand(65, grids=GRID, log_probs=list(range(75))),
    "too little padding": lambda image: padded(by_hand(60, grids=GRID, images=image), "right", 72),
    "do not line up": lambda image: by_hand(65, grids=GRID, attention_mask=[1] * 74),
    "does not add up": lambda image: by_hand(65, grids=GRID, seq_lens=[9, 9]),
    "points into the run": lambda image: by_hand(65, grids=GRID, prompt_len=30),
    "may be a position": lambda image: by_hand(65, grids=GRID, reward_span=[72, 75]),
    "would still fail missing-media": lambda image: by_hand(65, grids=GRID, images=["absent.png"]),
    "more tokens than any model": lambda image: by_hand(65, grids=[[1, 2**20, 2**20]]),
}


@pytest.mark.parametrize("reason", DECLINED)
def test_a_declined_repair_says_why(fix, image, reason):
    row = DECLINED[reason](image)
    written, result = fix([row], "--unsafe")
    assert (written, result.status) == ([row], 1)
    assert reason in result.findings[0]["remedy"] and result.findings[0]["fix"] is None


@pytest.mark.parametrize("reason", ["span is broken", "contradicts its stored grid"])
def test_ignoring_a_rule_does_not_pad_over_its_fault(fix, image, reason):
    row = DECLINED[reason](image)
    assert fix([row], "--unsafe", "--select", "token-drift")[0] == [row]


def test_the_result_must_fit_the_length_limit(fix):
    row = by_hand(63, grids=GRID)
    assert fix([row], "--max-length", len(row["input_ids"]))[0] == [row]
    assert fix([row], "--max-length", len(row["input_ids"]) + 1)[0] == [by_hand(64, grids=GRID)]


def real_positions(folder, row):
    import torch

    columns = {key: torch.tensor([row[key]]) for key in ("input_ids", "mm_token_type_ids", "attention_mask")}
    media = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")
    columns |= {key: torch.tensor(row[key]) for key in media if key in row}
    return random_model(folder).model.get_rope_index(**columns)[0][:, 0].tolist()


@pytest.mark.parametrize("layout", ["plain", "left", "right", "packed", "four axes", "no seconds", "no grids"])
@pytest.mark.parametrize("family", FAMILIES)
def test_m_rope_equals_the_real_models(fix, tmp_path, tiny, family, layout, needs_ffmpeg):
    folder, processor = tiny(family), load(tiny(family))
    media = {
        "images": [write_image(tmp_path, "90x200.png")] * 2,
        "videos": [write_video(tmp_path / "a.mp4", 44, fps=7)],
    }
    clean = tokenized(processor, chat("a<image>b<video>c<image>d", **media), tmp_path, fps=2)
    pads = PAD_VALUES | {"input_ids": processor.tokenizer.pad_token_id}
    if layout in ("left", "right"):
        clean = padded(clean, layout, len(clean["input_ids"]) + 5, pads)
    axes = real_positions(folder, clean)
    if layout == "packed":
        clean, axes = {key: value * 2 for key, value in clean.items()}, [axis * 2 for axis in axes]
    if layout == "four axes":
        axes = [list(range(len(axes[0]))), *axes]
    dropped = {"no seconds": "second_per", "no grids": "_grid_thw"}.get(layout, "?")
    clean = {key: value for key, value in clean.items() if dropped not in key}
    names = [f"axis {index}" for index in range(len(axes))]
    damaged = drifted(clean | dict(zip(names, axes, strict=True)), {0: 1, 1: -1}, [*PER_TOKEN, *names])
    damaged["position_ids"] = [damaged.pop(name) for name in names]
    assert fix([damaged], "--fps", 2, model=folder)[0] == [clean | {"position_ids": axes}]
