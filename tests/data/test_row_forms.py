"""Pairs in `texts`, structs of lists, bare lists and packs give what the same conversations give as `messages`."""

import json

import datasets
import pytest
from PIL import Image

from support.containers import CONTAINERS, TEXT
from support.marks import quick_among
from support.media import write_image
from support.rows import IMAGE, by_hand, chat, drifted, write_jsonl
from vllint.measure.structure import Structures

PICTURE = "448x512.png"
PAD = "<|image_pad|>"


def struct(turns):
    keys = dict.fromkeys(key for turn in turns for key in turn)
    return {key: [turn.get(key) for turn in turns] for key in keys}


def typed(question, answer, image):
    parts = [{"type": "image", "image": image}, {"type": "text", "text": question}]
    return [{"role": "user", "content": parts}, {"role": "assistant", "content": [{"type": "text", "text": answer}]}]


def sharegpt(question="What?", answer="A cat.", image=PICTURE):
    turns = [{"from": "human", "value": f"<image>{question}"}, {"from": "gpt", "value": answer}]
    return {"conversations": turns, "image": image}


def nested(*values):
    return {"messages": struct([turn | {"content": struct(turn["content"])} for turn in typed(*values)])}


# By name: the row for a question, an answer and an image; and where it keeps the last two.
OBJECTS = {
    "pairs": (
        lambda question, answer, image: {
            "images": [image],
            "texts": [{"user": question, "assistant": answer, "source": "VQAv2"}],
            "relevance_ratings": [5],
        },
        "texts[0].assistant",
        "images[0]",
    ),
    "pairs as a struct": (
        lambda question, answer, image: {"images": [image], "texts": {"user": [question], "assistant": [answer]}},
        "texts.assistant[0]",
        "images[0]",
    ),
    "struct": (
        lambda *values: (row := sharegpt(*values)) | {"conversations": struct(row["conversations"])},
        "conversations.value[1]",
        "image",
    ),
    "nested struct": (nested, "messages.content[1].text[0]", "messages.content[0].image[0]"),
}
LISTS = {
    "bare": (typed, "[1].content[0].text", "[0].content[0].image"),
    "pack": (lambda *values: [sharegpt(), sharegpt(*values)], "[1].conversations[1].value", "[1].image"),
}
FORMS = OBJECTS | LISTS
CASES = [(form, name) for form in OBJECTS for name in CONTAINERS]
CASES += [(form, name) for form in LISTS for name in TEXT if "json" in name]
QUICK = [(form, name) for form, name in CASES if name in ("data.jsonl", "data.json", "data.csv", "data.parquet")]


@pytest.fixture(autouse=True)
def picture(here):
    write_image(here, PICTURE)


def rows_of(form, *faults):
    """A sound row, a row for each answer and image, and another sound one."""
    values = [("A cat.", PICTURE), *faults, ("A dog.", PICTURE)]
    rows = [FORMS[form][0]("What?", answer, image) for answer, image in values]
    return [row | {"id": str(index)} if isinstance(row, dict) else row for index, row in enumerate(rows)]


@pytest.mark.parametrize("case", quick_among(CASES, *QUICK), ids="-".join)
def test_found_repaired_and_set_aside_in_place(vllint, scan, here, case):
    (form, name), model = case, ("-m", "qwen3-vl")
    (write, read), (_, answer, image) = CONTAINERS[name], FORMS[form]
    for folder in ("wanted", "aside", "fixed"):
        (here / folder).mkdir()
    write(rows_of(form, (f"A {PAD}cow.", PICTURE.upper()), ("A hen.", "lost.png")), here / name)
    found = scan(here / name).findings
    assert sorted((one["row"], one["rule"], one["field"]) for one in found if one["row"] is not None) == [
        (1, "control-token", answer),
        (1, "missing-media", image),
        (2, "missing-media", image),
    ]
    write(rows_of(form, ("A cow.", PICTURE), ("A hen.", "lost.png")), here / "wanted" / name)
    assert vllint("fix", name, *model, "--unsafe", "-o", f"fixed/{name}").status == 1
    assert read(here / "fixed" / name) == read(here / "wanted" / name)
    moved = vllint("fix", name, *model, "--unsafe", "-o", f"aside/{name}", "--quarantine", "bad", "--format", "json")
    assert (moved.status, moved.json["summary"]["quarantined_rows"]) == (0, 1)
    assert scan(here / "aside" / name, "--media-root", here).json["summary"]["trained_rows"] == 3
    vllint("scan", name, *model, "--write-baseline", "known.json")
    assert scan(here / name, "--baseline", "known.json").status == 0


@pytest.mark.parametrize("form", FORMS)
def test_counts_are_those_of_plain_messages(vllint, here, tiny, form):
    plain = write_jsonl(
        here / "plain.jsonl", [chat("<image>What?", one, images=[PICTURE]) for one in ("A cat.", "A dog.")]
    )
    path, model = write_jsonl(here / "data.jsonl", rows_of(form)), ("-m", tiny("qwen2.5-vl"))
    cat, dog = (line["length"] for line in vllint("count", plain, *model).lines)
    lengths = [cat + cat, cat + dog] if form == "pack" else [cat, dog]
    assert [line["length"] for line in vllint("count", path, *model).lines] == lengths
    assert vllint("stats", path, *model, "--format", "json").json["length"]["total"] == sum(lengths)
    assert vllint("verify", path, *model).status == 0


@pytest.mark.parametrize("form", FORMS)
def test_rows_share_their_structure(scan, monkeypatch, form):
    read, own = [], Structures.own
    monkeypatch.setattr(Structures, "own", lambda self, row: read.append(row) or own(self, row))
    result = scan([FORMS[form][0](f"What is {index}?", f"It is {index}.", PICTURE) for index in range(50)])
    assert (result.findings, result.json["summary"]["trained_rows"]) == ([], 50)
    assert len(read) <= 3


@pytest.mark.parametrize("trainer", ["llamafactory", "swift", "trl", "verl", "qwen-vl-finetune"])
@pytest.mark.parametrize("form", FORMS)
def test_a_trainer_that_cannot_read_the_form_is_not_green(scan, form, trainer):
    """Each of these pairs was run through the real trainer, which raised or kept no row."""
    result = scan(rows_of(form), "--trainer", trainer, "--transformers", "4.57")
    if (form, trainer) == ("pack", "qwen-vl-finetune"):
        assert result.findings == []
    else:
        assert (result.status, result.json["summary"]["verdict"]) == (1, "stops")
        assert "trainer-crash" in result.errors


@pytest.mark.parametrize("trainer", ["llamafactory", "swift", "trl", "verl"])
def test_only_ms_swift_takes_pairs_once_they_are_renamed(scan, trainer):
    result = scan([{"texts": [{"user": "Q", "assistant": "A"}]}], "--trainer", trainer, "--columns", "texts=messages")
    assert result.errors == ([] if trainer == "swift" else ["trainer-crash"])


def test_the_cauldron_as_datasets_saves_it(scan, vllint, here):
    pairs = [{"user": "What?", "assistant": "A cat.", "source": "VQAv2"}] * 2
    images = [[Image.new("RGB", (448, 512))] * 2, [], [Image.new("RGB", (6000, 28))]]
    datasets.Dataset.from_list([{"images": one, "texts": pairs} for one in images]).to_parquet("data.parquet")
    assert [(one["row"], one["rule"]) for one in scan(here / "data.parquet").findings] == [(2, "media-geometry")]
    assert [len(line["media"]) for line in vllint("count", ".", "-m", "qwen3-vl").lines] == [2, 0, 1]


def test_markers_in_pairs_say_where_the_images_go(scan):
    rows = [
        {"images": [PICTURE], "texts": [{"user": f"What {marks}?", "assistant": "A."}]}
        for marks in ("<image>", "<image>" * 2)
    ]
    assert [(one["row"], one["rule"], one["field"]) for one in scan(rows).findings] == [
        (1, "marker-count", "texts[0].user")
    ]


@pytest.mark.parametrize("columns", ["texts=messages", "messages=texts"])
def test_texts_can_still_be_renamed_either_way_round(scan, columns):
    assert scan([{"texts": chat("Hi")["messages"]}], "--columns", columns).findings == []


def test_a_part_is_added_to_a_nested_struct(fix):
    row = {"messages": {"role": ["user", "assistant"], "content": [{"type": ["text"], "text": [one]} for one in "QA"]}}
    (fixed,), result = fix([row | {"images": [PICTURE]}], "--unsafe")
    assert result.status == 0
    assert fixed["messages"]["content"][0] == {"type": ["image", "text"], "text": [None, "Q"]}


@pytest.mark.parametrize(
    ("row", "field", "words"),
    [
        ({"messages": {"role": ["user", "assistant"], "content": ["Hi"]}}, "messages", "lists differ in length"),
        (
            {"messages": {"role": ["user", "assistant"], "content": ["Hi", 2]}},
            "messages.content[1]",
            "content[1] should",
        ),
        ({"messages": {"role": [], "content": []}}, "messages", "is empty"),
        ({"texts": [{"user": "Hi", "assistant": 2}]}, "texts[0].assistant", "should be text"),
        ([{"role": "user", "content": "Hi"}, 7], "[1]", "[1] should be a turn"),
        ([sharegpt(), 7], "[1]", "not an object"),
        ([sharegpt(), by_hand(4)], "[1].input_ids", "a pack holds conversations"),
        ([], None, "a list"),
    ],
)
def test_a_broken_row(scan, row, field, words):
    (finding,) = scan([chat("Hi"), row]).findings
    assert (finding["rule"], finding["line"], finding["field"]) == ("invalid-row", 2, field)
    assert words in finding["message"]


def test_a_broken_first_line_of_bare_lists_takes_no_other_with_it(scan):
    result = scan(['[{"role": "user", "cont', *rows_of("bare")])
    assert ([one["line"] for one in result.findings], result.json["summary"]["trained_rows"]) == ([1], 2)


def test_lists_among_objects_are_read_but_datasets_fails_on_them(scan):
    assert scan([chat("Hi"), chat("Hi")["messages"]]).rules == ["file-encoding"]


def test_arrays_that_were_joined_are_no_packs(scan, here):
    assert "invalid-row" in scan(write_jsonl(here / "data.json", [[sharegpt()]] * 2)).errors


@pytest.mark.slow
@pytest.mark.parametrize("form", LISTS)
def test_a_long_array_of_lists_between_workers(scan, here, form):
    rows = [FORMS[form][0]("What? " * 40, "A cat.", "lost.png" if index == 2900 else PICTURE) for index in range(3000)]
    (path := here / "data.json").write_text(json.dumps(rows, indent=2))
    (finding,) = scan(path, "--jobs", 2).findings
    assert (finding["row"], finding["line"]) == (2900, json.dumps(rows[:2900], indent=2).count("\n") + 1)


@pytest.mark.parametrize("trainer", ["hf", "qwen-vl-finetune"])
def test_no_limit_cuts_a_pack(scan, trainer):
    flags = ("--trainer", trainer, "--transformers", "4.57")
    assert scan(rows_of("pack"), *flags, "--max-length", 4096).findings == []
    result = scan(rows_of("pack"), *flags, "--max-length", 100)
    assert (result.status, result.rules) == (0, ["ignored-setting"] * 2)


def test_one_faulty_member_costs_the_pack(scan):
    summary = scan(rows_of("pack", ("A hen.", "lost.png")), "--trainer", "qwen-vl-finetune").json["summary"]
    assert (summary["rows"], summary["dropped_rows"], summary["trained_rows"]) == (3, 1, 2)


def test_one_root_explains_many_packs(scan, here):
    (here / "media").mkdir()
    write_image(here / "media", "64x64.png")
    assert scan([[sharegpt(image="64x64.png")] * 2] * 6).rules == ["setting-mismatch"]


def packed(mask):
    one = by_hand(4)
    return {"input_ids": one["input_ids"] * 2, "labels": one["labels"] * 2, "image_grid_thw": [[1, 4, 4]] * 2,
            "mm_token_type_ids": one["mm_token_type_ids"] * 2, "attention_mask": mask}  # fmt: skip


@pytest.mark.parametrize("mask", [[14, 14], [0, 14, 28], [28], [[14, 14]]])
def test_a_mask_of_lengths(scan, mask):
    assert scan([packed(mask)]).findings == []
    assert scan([packed(mask)], "--trainer", "qwen-vl-finetune", "--max-length", 20).errors == []


@pytest.mark.parametrize("mask", [[14, 13], [0, 14, 27], [0, 28, 28], [29, -1], [6, 22], [1] * 27, [14.0, 14.0]])
def test_a_wrong_mask_of_lengths(scan, mask):
    assert scan([packed(mask)]).errors == ["misaligned-columns"]


@pytest.mark.parametrize(("mask", "wanted"), [([15, 14], [14, 14]), ([0, 15, 29], [0, 14, 28])])
def test_a_repair_moves_the_mask_of_lengths(fix, mask, wanted):
    row = drifted(packed(mask), {0: 1}, ("input_ids", "labels", "mm_token_type_ids"))
    assert row["input_ids"].count(IMAGE) == 9
    assert fix([row], "--unsafe")[0] == [packed(wanted)]
