import re
import unicodedata

import pytest

from support.media import image_bytes, write_image
from support.processors import load
from support.rows import chat, label_answers, process, write_jsonl

IMAGE = "448x512.png"


@pytest.fixture(autouse=True)
def image(tmp_path):
    write_image(tmp_path, IMAGE)


def parts(*content, **columns):
    return chat([*content, {"type": "text", "text": "Hm?"}], [{"type": "text", "text": "A cat."}], **columns)


SAME_ROW = [
    chat("<image>Hm?", images=IMAGE),
    {"conversations": [{"from": "human", "value": "<image>Hm?"}, {"from": "gpt", "value": "A cat."}], "image": IMAGE},
    parts({"type": "image", "image": IMAGE}),
    parts({"type": "image", "image": IMAGE}, images=[IMAGE]),
    parts({"type": "image", "path": IMAGE, "text": None}),
    parts({"type": "image"}, images=[{"bytes": None, "path": IMAGE}], videos=None),
    parts({"type": "image_url", "image_url": {"url": IMAGE}}),
    parts({"type": "image_url", "value": IMAGE}),
]


@pytest.mark.parametrize("row", SAME_ROW)
def test_dialects_measure_alike(vllint, scan, tmp_path, tiny, row):
    real = process(load(tiny("qwen3-vl")), chat("<image>Hm?", images=[IMAGE]), tmp_path)
    (count,) = vllint("count", write_jsonl(tmp_path / "data.jsonl", [row]), "--model", tiny("qwen3-vl")).lines
    assert count["length"] == len(real["input_ids"][0])
    assert scan([row]).findings == []


@pytest.mark.parametrize(
    ("row", "expected", "actual"),
    [
        (chat("Hm?", images=[IMAGE]), 1, 0),
        (chat("<image><image>", images=[IMAGE]), 1, 2),
        (parts({"type": "image"}), 0, 1),
    ],
)
def test_marker_count(scan, row, expected, actual):
    (finding,) = scan([row]).findings
    assert (finding["rule"], finding["expected"], finding["actual"]) == ("marker-count", expected, actual)


@pytest.mark.parametrize("key", ["img", "Images", "file_name", "imgs"])
def test_a_wrong_key_is_named_and_its_marker_kept(scan, key):
    (finding,) = scan([chat("<image>", **{key: IMAGE})]).findings
    assert repr(key) in finding["message"] and finding["fix"] is None


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
def test_media_by_role_as_the_real_template_has_it(scan, tmp_path, any_model, role):
    row = chat("Hm?", images=[IMAGE])
    row["messages"].insert(0 if role == "system" else 1, {"role": role, "content": "<image>"})
    try:
        process(load(any_model), row, tmp_path)
        expected = []
    except ValueError:
        expected = ["misplaced-marker"]
    for engine in ("fast", "processor"):
        assert scan([row], "--engine", engine, model=any_model).errors == expected
    assert scan([row], model=any_model.name.rstrip("0123456789")).errors == expected


def test_control_tokens(scan):
    assert scan([chat("<|video_pad|>"), chat("Hi", "<|vision_end|>")]).errors == ["control-token"] * 2
    delimiter = scan([chat("Hi", "Bye<|im_end|>")])
    assert (delimiter.status, delimiter.rules) == (0, ["control-token"])
    assert scan([chat("Hi", "<think></think><tool_call><|box_start|>(1,2),(3,4)<|box_end|>")]).findings == []


def test_a_lone_surrogate(scan, tmp_path, tiny):
    with pytest.raises((TypeError, UnicodeError, ValueError)):
        process(load(tiny("qwen3-vl")), chat("\ud83d"), tmp_path)
    assert scan([chat("\ud83d")], "--max-length", 5, model=tiny("qwen3-vl")).errors == ["invalid-row"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [("Media/Café.PNG", "letter case"), ("media\\café.png", "backslashes"), ("café.png", "--media-root"),
     (unicodedata.normalize("NFD", "media/café.png"), "Unicode form")],
)  # fmt: skip
def test_a_missing_file_that_is_nearby(scan, fix, tmp_path, written, cause):
    (tmp_path / "media").mkdir()
    (tmp_path / "media/café.png").write_bytes(image_bytes(64, 64))
    (finding,) = scan([chat("<image>", images=[written])]).findings
    assert (finding["rule"], finding["fix"]) == ("missing-media", "safe") and cause in finding["message"]
    assert fix([chat("<image>", images=[written])])[0] == [chat("<image>", images=["media/café.png"])]


def test_two_files_that_fit_are_not_chosen_between(scan, tmp_path):
    for folder in ("train", "test"):
        (tmp_path / folder).mkdir()
        write_image(tmp_path / folder, "64x64.png")
    assert scan([chat("<image>", images=["64x64.png"])]).findings[0]["fix"] is None


def test_media_roots(scan, tmp_path, monkeypatch):
    (tmp_path / "sets").mkdir()
    data = write_jsonl(tmp_path / "sets/data.jsonl", [chat("<image>", images=[IMAGE])])
    assert (scan(data).status, scan(data, "--media-root", tmp_path).status) == (1, 0)
    monkeypatch.chdir(tmp_path)
    assert scan(data).status == 0


def test_every_limit_against_the_real_tokens(scan, tmp_path, any_model):
    small = write_image(tmp_path, "64x64.png")
    row = chat("First <image> and <image> then a question?", "An answer, 猫.", images=[small, small])
    processor = load(any_model)
    ids = process(processor, row, tmp_path)["input_ids"][0]
    labels = label_answers(processor.tokenizer, ids)
    media_end = len(ids) - ids[::-1].index(processor.tokenizer.convert_tokens_to_ids("<|vision_end|>"))
    answer = next(index for index, label in enumerate(labels) if label != -100)
    expected = {media_end - 1: "truncated-media", media_end: "truncated-answer", answer: "truncated-answer"}
    expected |= {answer + 1: "over-length", len(ids) - 1: "over-length", len(ids): None}
    for limit, rule in expected.items():
        result = scan([row], "--max-length", limit, "--ignore", "lost-rows", model=any_model)
        assert result.rules == ([rule] if rule else [])
        assert all(f"--max-length {len(ids)}" in finding["message"] for finding in result.findings)


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])
def test_a_presets_bounds_hold_the_real_length(scan, tmp_path, reference_data, family):
    rows = [
        chat("<image>1", "2", images=[IMAGE]),
        chat("<image>🙂\U0001d160", "㏿", images=[IMAGE], tools=[{"a": "1"}]),
    ]
    rows[1]["messages"].insert(1, {"role": "tool", "content": "3"})
    for row in rows:
        length = len(process(load(reference_data / "processors" / family), row, tmp_path)["input_ids"][0])
        assert scan([row], "--max-length", length, model=family).errors == []
        assert "over-length" in scan([row], "--max-length", length - 1, model=family).unchecked
        assert scan([row], "--max-length", length + 300, model=family).unchecked == {}


def test_the_pixel_limit_that_is_offered_is_the_largest_that_fits(scan, tmp_path, tiny):
    row, model = chat("<image>Hm?", images=[IMAGE]), tiny("qwen3-vl")
    offered = int(re.search(r"--max-pixels (\d+)", scan([row], "--max-length", 128, model=model).out)[1])
    sizes = ({"shortest_edge": 4096, "longest_edge": pixels} for pixels in (offered, offered + 1))
    fitting, too_long = (len(process(load(model), row, tmp_path, size=size)["input_ids"][0]) for size in sizes)
    assert fitting <= 128 < too_long


def test_boxes_in_pixels_for_qwen2_5(scan):
    inside, outside = (chat("<image>", f'{{"bbox_2d": [1, 2, {x}, 500]}}', images=[IMAGE]) for x in (448, 900))
    assert [finding["row"] for finding in scan([inside, outside], model="qwen2.5-vl").findings] == [1]
    assert scan([inside, outside]).findings == []


def test_urls_are_not_checked(scan):
    assert "missing-media" in scan([chat("<image>", images=["http://127.0.0.1:9/a.png"])]).unchecked
