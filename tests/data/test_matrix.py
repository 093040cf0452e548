"""Container by dialect by media form: the same findings, and a fix that gives the clean rows back."""

import base64
import json

import pytest

from support.containers import CONTAINERS, TEXT
from support.marks import crossed
from support.media import image_bytes, write_image, write_video
from support.processors import load
from support.rows import by_hand, chat, process, write_jsonl

ANSWER = [{"type": "text", "text": "A cat."}]


def turns(content, answer="A cat."):
    return chat(content, answer)["messages"]


def text(question):
    return {"type": "text", "text": question}


DIALECTS = {
    "messages": lambda q, m: chat("<image>" + q, images=[m]),
    "json string": lambda q, m: {"messages": json.dumps(turns("<image>" + q)), "images": [m]},
    "llava": lambda q, m: {
        "conversations": [{"from": "human", "value": "<image>" + q}, {"from": "gpt", "value": "A cat."}],
        "image": m,
    },
    "openai": lambda q, m: chat([{"type": "image_url", "image_url": {"url": m}}, text(q)], ANSWER),
    "openai, flat": lambda q, m: chat([{"type": "image_url", "image_url": m}, text(q)], ANSWER),
    "typed, inline": lambda q, m: chat([{"type": "image", "image": m}, text(q)], ANSWER),
    "typed, column": lambda q, m: chat([{"type": "image"}, text(q)], ANSWER, images=[m]),
    "type and value": lambda q, m: chat(
        [{"type": "image_url", "value": m}, {"type": "text", "value": q}], [{"type": "text", "value": "A cat."}]
    ),
    "alpaca": lambda q, m: {"instruction": "<image>" + q, "input": "", "output": "A cat.", "images": [m]},
    "query": lambda q, m: {"query": "<image>" + q, "response": "A cat.", "history": [], "images": [m]},
    "completion": lambda q, m: {"prompt": "<image>" + q, "completion": "A cat.", "images": [m]},
    "kto": lambda q, m: {"prompt": turns("<image>" + q)[:1], "completion": turns("")[1:], "label": True, "images": [m]},
    "preference": lambda q, m: {
        "conversations": turns("<image>" + q)[:1],
        "chosen": turns("")[1],
        "rejected": turns("", "A")[1],
        "images": [m],
    },
    "question": lambda q, m: {"image": m, "question": q, "answer": "A cat."},
    "verl": lambda q, m: {"prompt": turns("<image>" + q)[:1], "images": [m], "reward_model": {"ground_truth": "cat"}},
    "stored": lambda q, m: by_hand(64 if q == "Hm?" else 65, grids=[[1, 16, 16]], images=[m]),
}
MEDIA = {
    "path": lambda path: path.name,
    "file uri": lambda path: path.as_uri(),
    "data uri": lambda path: "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode(),
    "base64": lambda path: base64.b64encode(path.read_bytes()).decode(),
    "struct with a path": lambda path: {"bytes": None, "path": path.name},
    "bytes": lambda path: path.read_bytes(),
    "struct with bytes": lambda path: {"bytes": path.read_bytes(), "path": "elsewhere.png"},
}


def is_storable(container, dialect, media):
    if "bytes" in media and (container in TEXT or dialect == "json string"):
        return False
    is_text = "struct" not in media and media != "bytes"
    return container in TEXT or dialect != "type and value" or is_text  # a table's column has one type


@pytest.mark.parametrize(("dialect", "container"), crossed(DIALECTS, CONTAINERS))
def test_findings_and_round_trip(vllint, scan, tmp_path, container, dialect):
    write, read = CONTAINERS[container]
    for number, (media, form) in enumerate(MEDIA.items()):
        if not is_storable(container, dialect, media):
            continue
        folder = tmp_path / str(number)
        (folder / "expected").mkdir(parents=True)
        (folder / "whole.png").write_bytes(image_bytes(256, 256))
        (folder / "cut.png").write_bytes(image_bytes(256, 256)[:200])
        whole, cut = form(folder / "whole.png"), form(folder / "cut.png")
        cases = [("Hm?", whole), ("Hm?", cut), ("Hm<|image_pad|>?", whole), ("Hm?", whole)]
        rows = [{"id": f"r{index}"} | DIALECTS[dialect](*case) for index, case in enumerate(cases)]
        write(rows, folder / container)
        result = scan(folder / container)
        repairable = "token-drift" if dialect == "stored" else "control-token"
        found = [(one["row"], one["rule"]) for one in result.findings]
        if found[0] == (None, "mixed-schema") and dialect == "type and value":  # a value is text here, an object there
            del found[0]
        assert found == [(1, "unreadable-media"), (2, repairable)], media

        output, aside = folder / f"fixed-{container}", folder / "quarantine"
        assert (
            vllint("fix", folder / container, "-m", "qwen3-vl", "--unsafe", "-o", output, "--quarantine", aside).status
            == 0
        )
        write([rows[0], rows[0] | {"id": "r2"}, rows[3]], folder / "expected" / container)
        assert read(output) == read(folder / "expected" / container), media
        assert [one["rule"] for one in scan(aside).findings if one["row"] is not None] == ["unreadable-media"]


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if name not in ("stored", "verl")])
def test_each_dialect_has_the_real_length(vllint, tmp_path, tiny, dialect):
    image = write_image(tmp_path, "256x256.png")
    real = process(load(tiny("qwen3-vl")), chat("<image>Hm?", images=[image]), tmp_path)
    data = write_jsonl(tmp_path / "data.jsonl", [DIALECTS[dialect]("Hm?", image)])
    for engine in ("fast", "processor"):
        assert vllint("count", data, "-m", tiny("qwen3-vl"), "--engine", engine).lines[0]["length"] == len(
            real["input_ids"][0]
        )


@pytest.mark.parametrize("media", MEDIA)
def test_a_video_and_a_frame_list_in_each_media_form(vllint, tmp_path, media):
    video, frame = tmp_path / write_video(tmp_path / "clip.mp4", 6), tmp_path / write_image(tmp_path, "64x64.png")
    for value in (MEDIA[media](video), [MEDIA[media](frame)] * 6):
        CONTAINERS["data.parquet"][0]([chat("<video>", videos=[value])], tmp_path / "data.parquet")
        assert vllint("count", tmp_path / "data.parquet", "-m", "qwen2-vl").lines[0]["media"][0]["grid_thw"] == [
            3,
            4,
            4,
        ]


LONG = "7" * 200
PREFERENCES = [
    {"prompt": "Hm?", "chosen": "Yes.", "rejected": LONG},
    {"chosen": turns("Hm?", "Yes."), "rejected": turns("Hm?", LONG)},
    {"instruction": "Hm?", "chosen": "Yes.", "rejected": LONG},
    chat("Hm?", "Yes.", rejected_response=LONG),
]


@pytest.mark.parametrize("row", PREFERENCES)
def test_both_branches_are_measured(vllint, scan, tmp_path, tiny, row):
    (finding,) = scan([row], "--max-length", 100, "--ignore", "lost-rows", model=tiny("qwen3-vl")).findings
    assert finding["rule"] == "over-length" and "rejected" in finding["message"]
    real = process(load(tiny("qwen3-vl")), chat("Hm?", LONG), tmp_path)
    assert vllint("count", tmp_path / "data.jsonl", "-m", tiny("qwen3-vl")).lines[0]["length"] == len(
        real["input_ids"][0]
    )


def test_system_history_and_tools(vllint, tmp_path, any_model):
    tools = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
    row = {
        "system": "Be brief.",
        "history": [["A?", "B."]],
        "query": "C?",
        "response": "D.",
        "tools": json.dumps(tools),
    }
    messages = [{"role": "system", "content": "Be brief."}, *turns("A?", "B."), *turns("C?", "D.")]
    real = process(load(any_model), {"messages": messages, "tools": tools}, tmp_path)
    assert vllint("count", write_jsonl(tmp_path / "data.jsonl", [row]), "-m", any_model).lines[0]["length"] == len(
        real["input_ids"][0]
    )


@pytest.mark.parametrize(
    "mapping",
    ["dialog=messages,photo=images", "messages=dialog,images=photo", '{"dialog": "messages", "photo": "image"}'],
)
def test_columns_under_other_names(scan, fix, tmp_path, mapping):
    row = {"dialog": turns("Hm?"), "photo": [write_image(tmp_path, "64x64.png")]}
    assert scan([row]).status == 2
    assert scan([row], "--columns", mapping).findings[0]["field"] == "photo[0]"
    assert fix([row], "--columns", mapping, "--unsafe")[0] == [row | {"dialog": turns("<image>Hm?")}]


def test_every_public_demo_dataset(scan, reference_data):
    folder = reference_data / "real-data/llamafactory"
    for name in ("mllm_demo.json", "mllm_video_demo.json"):
        assert scan(folder / "data" / name).findings == []
    audio = scan(folder / "data/mllm_audio_demo.json", model="qwen2.5-omni")
    assert audio.findings == [] and "missing-media" not in audio.unchecked
    assert scan(folder / "data/v1_multimodal_demo.jsonl", "--media-root", folder).errors == []
    summary = scan(folder).json["summary"]
    assert (summary["files"], summary["files_passed_over"]) == (4, 12)
