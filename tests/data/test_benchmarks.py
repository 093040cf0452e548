"""The VQA benchmarks, with the columns that they are published with."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.media import write_image
from support.rows import chat, write_jsonl

QUESTION, ANSWER = "How many bars are there?", "three or four"
VOTES = [
    {"answer": text, "answer_confidence": "yes", "answer_id": 1 + place} for place, text in enumerate(("3", ANSWER))
]
URL = "https://example.com/1/photo.jpg"
COLUMNS = {
    "ChartQA": {"query": QUESTION, "label": [ANSWER], "human_or_machine": 0},
    "ChartQA by its authors": {"imgname": "41.png", "query": QUESTION, "label": ANSWER, "type": "human"},
    "VQAv2": {"question_type": "how many", "multiple_choice_answer": ANSWER, "answers": VOTES[:1], "image_id": 4,
              "answer_type": "number", "question_id": 1, "question": QUESTION},
    "votes alone": {"question": QUESTION, "answers": VOTES},
    "votes as a Sequence": {"question": QUESTION, "answers": {"answer": ["3", ANSWER], "answer_id": [1, 2]}},
    "DocVQA": {"questionId": "1", "question": QUESTION, "question_types": ["form"], "docId": 2,
               "ucsf_document_id": "x", "ucsf_document_page_no": "1", "answers": ["3", ANSWER], "data_split": "val"},
    "TextVQA": {"image_id": "00", "question_id": 0, "question": QUESTION, "question_tokens": ["how"],
                "image_width": 64, "image_height": 64, "flickr_original_url": URL, "flickr_300k_url": URL,
                "answers": [ANSWER, "3"], "image_classes": ["Bar"], "set_name": "val", "ocr_tokens": ["a"]},
}  # fmt: skip


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize("name", COLUMNS)
def test_the_answer_is_read(vllint, scan, here, tiny, name, form):
    image, model, path = write_image(here, "64x64.png"), tiny("qwen3-vl"), here / f"a.{form}"
    if form == "jsonl":
        write_jsonl(path, [COLUMNS[name] | {"image": image}] * 3)
    else:
        embedded = {"bytes": (here / image).read_bytes(), "path": None}
        pq.write_table(pa.Table.from_pylist([COLUMNS[name] | {"image": embedded}] * 3), path)
    assert scan(path, model=model).findings == []
    same = write_jsonl(here / "chat.jsonl", [chat(f"<image>{QUESTION}", ANSWER, images=[image])] * 3)
    ours, expected = ([one["length"] for one in vllint("count", file, "-m", model).lines] for file in (path, same))
    assert ours == expected


def test_each_row_has_its_own_longest_answer(vllint, here, tiny):
    votes = [[{"answer": "a"}, {"answer": "b" * size}] for size in (0, 0, 0, 40)]
    rows = [{"question": "Why?", "answers": one} for one in votes]
    first, *_, last = vllint("count", write_jsonl(here / "a.jsonl", rows), "-m", tiny("qwen3-vl")).lines
    assert last["length"] > first["length"]


@pytest.mark.parametrize("key", ["query", "question"])
@pytest.mark.parametrize(
    "more", [{"label": True}, {"label": 3}, {"label": [0, 2]}, {"label": "good", "completion": "A"}]
)
def test_a_verdict_or_a_class_is_no_answer(scan, tmp_path, key, more):
    result = scan([{key: "<image>Why?", "image": write_image(tmp_path, "64x64.png")} | more] * 3)
    assert result.errors and all("--columns" in finding["message"] for finding in result.findings)


@pytest.mark.parametrize("trainer", ["swift", "trl", "verl", "llamafactory"])
def test_a_trainer_that_would_not_read_the_label_fails(scan, tmp_path, trainer):
    row = COLUMNS["ChartQA"] | {"image": write_image(tmp_path, "64x64.png")}
    assert scan([row] * 3, "--trainer", trainer).status == 1


@pytest.mark.parametrize(
    "row",
    [
        {"query": "Why?", "reply": "So."},
        chat("Why?", picture="a.png"),
        chat("<image>Why?", picture="a"),
        {"conversation": 7, "dialog": chat("Why?")["messages"]},
    ],
)
def test_an_error_that_a_name_may_cause_mentions_the_option(scan, row):
    findings = scan([row]).findings
    assert findings and all("--columns" in f"{one['message']} {one['remedy']}" for one in findings)
