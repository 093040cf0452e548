"""InternVL's meta file, as internvl_chat_finetune.py reads it."""

import json

import pytest

from support.media import write_image
from support.rows import read_jsonl, write_jsonl


def row(image, question="<image>\nWhat?"):
    return {"image": image, "conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": "A."}]}


def entry(name, **more):
    return {
        "root": f"data/{name}/",
        "annotation": f"notes/{name}.jsonl",
        "data_augment": False,
        "repeat_time": 1,
    } | more


@pytest.fixture
def meta(here):
    """Writes the meta file, beside two datasets that each have their own root."""
    for folder in ("data/a", "data/b", "notes", "shell"):
        (here / folder).mkdir(parents=True)
    write_jsonl(here / "notes/a.jsonl", [row(write_image(here / "data/a", "64x64.png"))])
    write_jsonl(here / "notes/b.jsonl", [row(write_image(here / "data/b", "96x96.png")), row("96X96.PNG")])

    def write(**entries):
        (path := here / "shell/meta.json").write_text(
            json.dumps(entries or {"a": entry("a"), "b": entry("b")}, indent=2)
        )
        return path

    return write


def test_each_annotation_file_is_read_under_its_own_root(scan, vllint, meta):
    result = scan(meta())
    assert [(one["path"], one["line"], one["fix"]) for one in result.findings] == [("notes/b.jsonl", 2, "safe")]
    assert (result.json["summary"]["rows"], result.json["summary"]["files"]) == (3, 2)
    assert [line["path"] for line in vllint("count", meta()).lines] == ["notes/a.jsonl", *["notes/b.jsonl"] * 2]


def test_from_another_folder(scan, meta, here, monkeypatch):
    path = meta()
    monkeypatch.chdir(here / "data")
    assert scan(path).rules == ["missing-media"]


def test_fix_repairs_the_annotation_files(vllint, scan, meta, here):
    before = (path := meta()).read_bytes()
    assert vllint("fix", path, "-o", "fixed").status == 0
    assert read_jsonl(here / "fixed/b.jsonl") == [row("96x96.png")] * 2
    assert vllint("fix", path, "--in-place").status == 0
    assert (scan(path).findings, path.read_bytes()) == ([], before)


def test_a_repeat_time_under_1_loads_only_the_first_rows(scan, meta):
    assert scan(meta(b=entry("b", repeat_time=0.5))).findings == []


def test_a_missing_marker_is_added_only_for_one_file(scan, meta, here):
    write_jsonl(here / "notes/a.jsonl", [*[row("64x64.png", "What?")] * 3, row(["64x64.png"], "What?")])
    assert [(one["row"], one["rule"]) for one in scan(meta(a=entry("a"))).findings if one["line"]] == [
        (3, "marker-count")
    ]


@pytest.mark.parametrize("more", [{"max_dynamic_patch": 6}, {"root": "memory://pictures/"}, {"root": "other:s3://x"}])
def test_what_is_not_followed_is_not_checked(scan, meta, more):
    result = scan(meta(a=entry("a", **more)))
    assert (result.status, result.json["summary"]["verdict"]) == (0, "unknown")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"annotation": "lost.jsonl"}, "is not there"),
        ({"annotation": "memory://a.jsonl"}, "names a URL"),
        ({"annotation": 3}, "needs a path"),
        ({"root": "lost"}, "is not a folder"),
        ({"repeat_time": "2"}, "repeat_time"),
    ],
)
def test_a_broken_entry(scan, meta, more, words):
    result = scan(meta(a=entry("a", **more)))
    assert result.status == 2 and words in result.err


def test_a_hook_still_passes_it_over(scan, meta):
    assert scan(meta(), "--skip-non-datasets").json["summary"]["rows"] == 0


def test_the_plan_repeats_a_dataset(vllint, meta):
    once, thrice = (
        vllint("stats", meta(a=entry("a", repeat_time=times)), "-m", "qwen3-vl", "--format", "json").json["plan"]
        for times in (1, 3)
    )
    assert (thrice["rows"], thrice["tokens"]) == (3, 3 * once["tokens"])
