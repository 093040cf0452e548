"""LLaMA-Factory's markers, its formatter, its clips and its forms. The last tests ask the real 0.9.5."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from support.exports import CONFIG, ENTRY, IMAGE, cached_rows, configure, write_project
from support.media import write_image, write_video
from support.rows import chat, write_jsonl

TRAINER = ("--trainer", "llamafactory")
JSON = ("--format", "json")
MARKER = "[[my\\picture]]"


@pytest.fixture(autouse=True)
def image(here):
    write_image(here, IMAGE)


def turn(role, text):
    return {"role": role, "content": text}


def dialogue(*texts):
    return {"messages": [turn(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]}


@pytest.mark.parametrize(
    ("name", "frames", "flags", "reached"),
    [
        ("a.webm", 200, (), 128),
        ("a.mkv", 129, (), 128),
        ("a.mkv", 128, (), None),
        ("a.mkv", 40, ("--max-frames", 16), 16),
        ("a.mkv", 200, ("--max-frames", 200), None),
        ("a.mp4", 200, ("--max-frames", 16), None),
    ],
)
def test_a_clip_with_no_frame_count_is_seen_in_part(scan, here, name, frames, flags, reached):
    write_video(here / name, frames)
    rows = [chat("<video>What?", videos=[name])]
    found = scan(rows, *TRAINER, *flags, model="qwen2.5-vl").findings
    expected = [("partial-media", "warning", frames, reached)] if reached else []
    assert [(one["rule"], one["severity"], one["expected"], one["actual"]) for one in found] == expected
    assert "partial-media" not in scan(rows, "--trainer", "swift").rules


def test_a_fragmented_mp4_counts_only_its_first_fragment(scan, here):
    write_video(here / "a.mp4", 100, movflags="frag_keyframe")
    (finding,) = scan([chat("<video>What?", videos=["a.mp4"])], *TRAINER, model="qwen2.5-vl").findings
    assert finding["rule"] == "partial-media" and finding["actual"] < finding["expected"] == 100


def marked(marker, count=6):
    """Enough rows to share a structure, which the last must not."""
    rows = [chat(f"Look {marker} at {number}.", images=[IMAGE]) for number in range(count)]
    rows += [chat(f"Plain {number}.", images=[]) for number in range(count)]
    return [*rows, chat(f"Plain {marker} too.", images=[IMAGE])]


@pytest.mark.parametrize("marker", [MARKER, "<img>", "<|image_1|>", "(<image>)"])
def test_another_marker_gives_the_same_tokens(vllint, monkeypatch, marker):
    write_project("llamafactory", marked("<image>"))
    assert vllint("export", *CONFIG, "--output", "usual").status == 0
    write_jsonl(Path("data/a.jsonl"), marked(marker))
    monkeypatch.setenv("IMAGE_PLACEHOLDER", marker)
    result = vllint("scan", *CONFIG, *JSON, "--strict")
    assert (result.status, result.findings) == (0, [])
    assert vllint("export", *CONFIG, "--output", "other").status == 0
    assert cached_rows("other/train") == cached_rows("usual/train")


def test_a_marker_that_hides_in_a_shared_structure_is_counted(scan, monkeypatch):
    monkeypatch.setenv("VIDEO_PLACEHOLDER", MARKER)
    rows = [*[chat("Use the <video> tag.")] * 4, chat(f"Use {MARKER} the <video> tag.")]
    assert [(one["rule"], one["row"]) for one in scan(rows, *TRAINER).findings] == [("marker-count", 4)]
    assert scan(rows).errors == ["marker-count"] * 5


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("What?", f"{MARKER}What?"),
        ("What is <image>?", f"What is {MARKER}?"),
        (f"{MARKER}What{MARKER}?", f"{MARKER}What?"),
        ("<start_of_image>What?", f"{MARKER}What?"),
        ("<|vision_start|><|image_pad|><|vision_end|>What?", f"{MARKER}What?"),
    ],
)
def test_repairs_write_the_marker_in_force(fix, monkeypatch, before, after):
    monkeypatch.setenv("IMAGE_PLACEHOLDER", MARKER)
    rows, result = fix([chat(before, images=[IMAGE])], *TRAINER, "--unsafe")
    assert (result.status, rows) == (0, [chat(after, images=[IMAGE])])


def test_the_variable_is_named_and_its_value_is_not(vllint, monkeypatch):
    monkeypatch.setenv("IMAGE_PLACEHOLDER", "hunter2")
    write_project("llamafactory", marked("hunter2"))
    said = vllint("export", *CONFIG, "--output", "cache")
    assert "hunter2" not in said.out + said.err + Path("cache/.vllint-export.json").read_text()
    write_jsonl(Path("data/b.jsonl"), marked("<image>"))
    configure(dataset="b")
    for form in ("text", "json", "sarif", "github", "junit", "html"):
        result = vllint("scan", *CONFIG, "--format", form)
        assert result.status == 1 and "IMAGE_PLACEHOLDER" in result.out and "hunter2" not in result.out + result.err
    configure(dataset="a", tokenized_path="cache")
    assert vllint("scan", *CONFIG, *JSON).findings == []
    monkeypatch.delenv("IMAGE_PLACEHOLDER")
    (stale,) = vllint("scan", *CONFIG, *JSON).findings
    assert stale["rule"] == "stale-cache" and "IMAGE_PLACEHOLDER" in stale["message"]


def test_markers_that_can_not_work(scan, monkeypatch):
    monkeypatch.setenv("AUDIO_PLACEHOLDER", "")
    assert scan([chat("Hi")], *TRAINER).errors == ["invalid-config"]
    monkeypatch.setenv("AUDIO_PLACEHOLDER", "<image>")
    assert "AUDIO_PLACEHOLDER" in scan([chat("Hi")], *TRAINER).unchecked["invalid-config"]


def test_the_first_idx_of_a_question_becomes_its_number(vllint):
    plain = [dialogue(f"a {number}", "b", "c", "d") for number in range(4)]
    rows = [*plain, dialogue("a {{idx}}", "b", "c {{idx}}", "d"), dialogue("a 0", "b", "c 1", "d")]
    write_project("llamafactory", rows, entry={"columns": {"messages": "messages"}})
    assert vllint("export", *CONFIG, "--output", "cache").status == 0
    *_, filled, by_hand = cached_rows("cache/train")
    assert filled == by_hand
    assert vllint("count", *CONFIG).lines[-2]["length"] == len(by_hand["input_ids"])


ASKED, ANSWER, OTHER = turn("user", "<image>What?"), turn("assistant", "A cat."), turn("assistant", "A dog.")
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}


@pytest.mark.parametrize(
    ("row", "rule"),
    [
        ({"question": "What?", "answer": "A cat."}, "marker-count"),
        ({"question": "What?", "chosen": "A cat.", "rejected": "A dog."}, "marker-count"),
        ({"question": "<image>What?", "answer": "A cat."}, None),
        ({"question": "<image>How many?", "answer": 3}, "trainer-crash"),
        ({"question": "<image>What?", "answer": ["A cat.", "A pet."]}, "trainer-crash"),
        ({"caption": "A cat."}, "trainer-crash"),
        ({"caption": "<image>A cat."}, "trainer-crash"),
        ({"prompt": "<image>What?", "completion": "A cat."}, None),
        ({"prompt": "<image>What?", "completion": [ANSWER]}, "trainer-crash"),
        ({"prompt": [ASKED], "completion": [ANSWER]}, "trainer-crash"),
        ({"instruction": "<image>And?", "output": "A cat.", "history": [["Hi", "Hello"]], "system": "Look."}, None),
        ({"instruction": "<image>What?", "chosen": "A cat.", "rejected": "A dog."}, None),
        ({"messages": [ASKED], "chosen": ANSWER, "rejected": OTHER}, None),
        ({"messages": [ASKED], "chosen": "A cat.", "rejected": "A dog."}, "trainer-crash"),
        ({"messages": [ASKED, ANSWER], "rejected_response": "A dog."}, "trainer-crash"),
        ({"chosen": [ASKED, ANSWER], "rejected": [ASKED, OTHER]}, "trainer-crash"),
        ({"messages": [ASKED, {"from": "gpt", "value": "A cat."}]}, "trainer-crash"),
        ({"messages": [ASKED, CALL, turn("tool", "cat"), ANSWER]}, None),
    ],
)
def test_with_no_config_a_row_must_fit_some_entry(scan, row, rule):
    assert scan([row | {"images": [IMAGE]}] * 3, *TRAINER).errors == [rule] * 3 * bool(rule)


def test_a_question_gets_its_marker(fix):
    row = {"image": IMAGE, "question": "What?", "answer": "A cat."}
    rows, result = fix([row], *TRAINER, "--unsafe")
    assert (result.status, rows) == (0, [row | {"question": "<image>What?"}])


@pytest.mark.parametrize(
    ("other", "severity"),
    [
        ({"instruction": "Hi", "output": "Hello"}, "error"),
        ({"messages": [ASKED, ANSWER], "image": IMAGE}, "error"),
        ({"messages": [turn("human", "Hi"), turn("gpt", "Hello")]}, "warning"),
    ],
)
def test_with_no_config_a_file_must_fit_one_entry(scan, other, severity):
    (finding,) = scan([*[chat("<image>What?", images=[IMAGE])] * 3, other], *TRAINER).findings
    assert (finding["rule"], finding["severity"]) == ("trainer-crash", severity) and "row 3" in finding["message"]


@pytest.mark.parametrize("form", ["text", "json", "sarif", "github", "junit", "html"])
def test_with_a_cache_the_report_says_that_the_sources_were_not_read(vllint, monkeypatch, form):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    write_project("llamafactory")
    assert vllint("export", *CONFIG, "--output", "cache").status == 0
    assert "were not read" not in vllint("scan", *CONFIG, "--format", form).err
    configure(tokenized_path="cache")
    result = vllint("scan", *CONFIG, "--format", form)
    said = Path("step.md").read_text() if form == "github" else result.err if form == "text" else result.out
    assert result.status == 0 and "source datasets were not read" in said


@pytest.mark.parametrize(("name", "status"), [("identity", 0), ("mllm_demo", 1)])
def test_only_its_own_text_samples_may_be_absent(vllint, name, status):
    write_project("llamafactory", dataset=f"a,{name}")
    info = Path("data/dataset_info.json")
    info.write_text(json.dumps(json.loads(info.read_text()) | {name: {"file_name": f"{name}.json"}}))
    assert vllint("scan", *CONFIG).status == status


@pytest.mark.parametrize(("encoding", "errors"), [("utf-8", []), ("utf-8-sig", ["invalid-config"])])
def test_a_json_config_takes_no_byte_order_mark(vllint, encoding, errors):
    write_project("llamafactory")
    Path("train.json").write_text(json.dumps(yaml.safe_load(Path("train.yaml").read_text())), encoding)
    assert vllint("scan", "--train-config", "train.json", *JSON).errors == errors


@pytest.mark.xdist_group("llamafactory")
def test_the_real_cache_has_the_same_ids(python_of, reference_data, here, monkeypatch):
    from compare_exports.comparison import compare

    monkeypatch.setenv("IMAGE_PLACEHOLDER", MARKER)
    monkeypatch.setenv("AUDIO_PLACEHOLDER", "<no sound>")
    rows = [*marked(MARKER), chat("Are <image> and <audio> tags?", images=[])]
    texts = ("a {{idx}} {{idx}}", "b {{idx}}", "{{content}}{{name}}{{idx}}{{image}}", "{{content}}{{eos_token}}")
    system = [turn("system", f"{{{{idx}}}} {{{{content}}}} {MARKER}")]
    rows += [{"messages": first + dialogue(*texts)["messages"], "images": []} for first in ([], system)]
    write_project("llamafactory", rows, entry={"tags": ENTRY["tags"] | {"system_tag": "system"}})
    case = reference_data / "processors/qwen2.5-vl", {"dataset": "a"}
    outcome = compare("llamafactory", python_of("llamafactory"), {"marked": case}, here)["marked"]
    assert (outcome.differences, outcome.rows) == ([], len(rows))


_LAST_FRAMES = """
import av, sys
from llamafactory.data.mm_plugin import get_mm_plugin
for path in sys.argv[1:]:
    print(get_mm_plugin("base")._get_video_sample_indices(av.open(path).streams.video[0], 2.0, 128)[-1])
"""


@pytest.mark.xdist_group("llamafactory")
def test_the_real_one_stops_at_the_same_frame(python_of, scan, here):
    forms = {"a.webm": {}, "a.mkv": {}, "a.avi": {}, "a.mov": {}, "a.mp4": {}}
    forms |= {"first.mp4": {"movflags": "frag_keyframe"}, "none.mp4": {"movflags": "frag_keyframe+empty_moov"}}
    for name, options in forms.items():
        write_video(here / name, 200, fps=25, **options)
    command = [python_of("llamafactory"), "-c", _LAST_FRAMES, *forms]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    real = [int(line) + 1 for line in lines[-len(forms) :]]
    found = scan([chat("<video>What?", videos=[name]) for name in forms], *TRAINER, model="qwen2.5-vl").findings
    reached = {one["row"]: one["actual"] for one in found if one["rule"] == "partial-media"}
    assert [reached.get(row, 200) for row in range(len(forms))] == real
