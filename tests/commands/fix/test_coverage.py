"""A repair covers all of the data, or refuses."""

import shutil
from pathlib import Path

import pytest

from support.boxes import LARGE, grounded, in_pixels
from support.media import write_image
from support.projects import BAD, GOOD, MISSPELT, llamafactory_project, write
from support.rows import chat, read_jsonl

PROJECT = ("--train-config", "train.yaml", "--output", "fixed")
CONVERT = ("--boxes-from", "pixels")


def test_rows_past_max_samples_are_repaired_and_fail_no_run(vllint, here):
    llamafactory_project("qwen2.5-vl", dataset="a", eval_dataset=None, max_samples=2)
    write("data/a/train.jsonl", [GOOD, MISSPELT, MISSPELT, BAD])
    result = vllint("fix", *PROJECT)
    assert read_jsonl(Path("fixed/train.jsonl")) == [GOOD, GOOD, GOOD, BAD] and result.status == 0
    assert "Fixed 2 rows" in result.out and "train on 2 of 4 rows" in result.out
    assert "findings remain in 1 row (missing-media)" in result.err


@pytest.mark.parametrize("flags", [(), ("--extend-select", "quality")])
def test_boxes_are_converted_past_max_samples_and_in_the_eval_set(vllint, here, flags):
    llamafactory_project("qwen3-vl", template="qwen3_vl_nothink", dataset="a", max_samples=5, cutoff_len=4096)
    rows = grounded(here / "data", LARGE, in_pixels, 40, within=(0.1, 1))
    write("data/a/train.jsonl", rows[:30])
    write("data/val.json", rows[30:])
    assert vllint("fix", *PROJECT, *CONVERT, *flags).status == 0
    written = Path("fixed/train.jsonl").read_text() + Path("fixed/val.json").read_text()
    boxes = [row["messages"][1]["content"].partition(":")[2] for row in rows]
    assert written.count("bbox_2d") == 40 and not any(box in written for box in boxes)


def test_boxes_are_not_converted_beside_a_dataset_that_is_not_read(vllint, here):
    llamafactory_project("qwen3-vl", template="qwen3_vl_nothink", dataset="a,remote")
    result = vllint("fix", *PROJECT, *CONVERT)
    assert result.status == 2 and "two frames" in result.err and not Path("fixed").exists()


def test_a_small_file_is_not_converted_twice(vllint, here):
    def convert(source, output, *flags):
        return vllint("fix", source, "--media-root", ".", "-o", output, *(flags or ("-m", "qwen3-vl", *CONVERT)))

    write_image(here, "1920x1080.jpg")
    write("a.jsonl", [chat("<image>Where?", '{"bbox_2d": [200, 300, 900, 800]}', images=["1920x1080.jpg"])])
    assert convert("a.jsonl", "b.jsonl").status == convert("a.jsonl", "b.jsonl").status == 0
    Path("elsewhere").mkdir()
    shutil.move("b.jsonl", "elsewhere/c.jsonl")
    result = convert("elsewhere/c.jsonl", "d.jsonl")
    assert result.status == 2 and "converting twice" in result.err and not Path("d.jsonl").exists()
    assert convert("elsewhere/c.jsonl", "d.jsonl", "-m", "qwen2.5-vl", "--boxes-from", "1000").status == 0


def test_a_quarantine_is_summed_up_by_dataset_and_rule(vllint, here):
    llamafactory_project("qwen2.5-vl", dataset="a,b", eval_dataset=None, cutoff_len=300)
    write_image(Path("data"), "700x700.png")
    write("data/a/train.jsonl", [GOOD, GOOD, BAD, chat("<image>What?", images=["700x700.png"])])
    aside = vllint("fix", *PROJECT, "--quarantine", "aside", "--format", "json").json["summary"]["quarantine"]
    assert aside["datasets"] == {
        "a": {"rows": 2, "rules": {"missing-media": 1, "truncated-media": 1}},
        "b": {"rows": 1, "rules": {"invalid-row": 1}},
    }
    shutil.rmtree("aside")
    text = vllint("fix", *PROJECT, "--quarantine", "aside").out
    assert "  a: 2 rows (1 missing-media, 1 truncated-media)" in text
    assert f"limit of {aside['max_length']} would have kept 1 long row" in text
    under = vllint("scan", *PROJECT[:2], "--max-length", aside["max_length"], "--format", "json")
    assert sorted(under.rules) == ["invalid-row", "missing-media"]


def test_a_dataset_in_an_unset_variable_is_named(vllint, here, monkeypatch):
    monkeypatch.delenv("VAL", raising=False)
    write("a.jsonl", [chat("Hi")])
    Path("train.sh").write_text("swift sft --model qwen2.5-vl --dataset a.jsonl --val_dataset $VAL --system $SYS\n")
    result = vllint("fix", "--train-config", "train.sh", "--output", "fixed")
    assert result.status == 2 and "$VAL" in result.err and "--dataset fixed/a.jsonl" in result.out
