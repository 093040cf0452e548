"""The plain processor in this interpreter, and the training step."""

import json
import shutil
import sys

import pytest

from support.media import write_image
from support.processors import FAMILIES, load
from support.rows import chat, drifted, tokenized, write_jsonl

IMAGE = "448x512.png"


def by_row(result):
    return {finding["row"]: finding["message"] for finding in result.findings}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_shows_the_crash_and_the_nan(dry_run, tiny, here, family):
    row = chat("<image>What is it?", images=[write_image(here, IMAGE)])
    sound = tokenized(load(tiny(family)), row, here)
    unlabelled = sound | {"labels": [-100] * len(sound["labels"])}
    no_file = {key: value for key, value in sound.items() if key != "images"}
    bitmap = chat("<image>", images=[write_image(here, "64x64.bmp")])
    rows = [sound, drifted(sound, {0: 1}), unlabelled, no_file, row, chat("Hm?"), bitmap, chat("Hm? " * 300)]
    write_jsonl(here / "data.jsonl", rows)
    result = dry_run("data.jsonl", "--model", tiny(family), "--max-length", 500, "--step")
    found = by_row(result)
    assert (result.status, set(result.rules), list(found)) == (1, {"trainer-crash"}, [1, 2, 6, 7])
    features = sum(sound["mm_token_type_ids"])
    assert "raises in the training step" in found[1] and str(features + 1) in found[1]
    assert "loss of NaN" in found[2] and "loss of NaN" in found[7] and "raises on this row" in found[6]
    run = result.json["summary"]["dry_run"]
    assert (run["trainer"], run["rows"], run["stepped_rows"]) == ("hf", 8, 7)


def test_drift_shows_without_a_step_and_under_a_wrapper(dry_run, wrapper, tiny, here):
    sound = tokenized(load(tiny("qwen3-vl")), chat("<image>", images=[write_image(here, IMAGE)]), here)
    write_jsonl(here / "data.jsonl", [sound, drifted(sound, {0: 1})])
    python = wrapper(f'echo Welcome; exec env -i {sys.executable} "$@"')
    result = dry_run("data.jsonl", "--model", tiny("qwen3-vl"), python=python)
    assert list(by_row(result)) == [1] and "225 image placeholders for 224 features" in by_row(result)[1]


def test_a_model_that_cannot_be_shrunk_is_not_checked(dry_run, tiny, here):
    model = shutil.copytree(tiny("qwen3-vl"), here / "model")
    config = json.loads((model / "config.json").read_text())
    config["text_config"]["hidden_act"] = "of-its-own"
    (model / "config.json").write_text(json.dumps(config))
    write_jsonl(here / "data.jsonl", [chat("Hm?")])
    result = dry_run("data.jsonl", "--model", model, "--step")
    assert (result.status, result.json["summary"]["dry_run"]["stepped_rows"]) == (0, 0)
    assert "can't be shrunk" in result.unchecked["trainer-crash"]
