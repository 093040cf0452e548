"""The trainer is started as a script would start it, and clears only what it was given."""

import json
from pathlib import Path

import pytest

from support.media import write_image
from support.rows import chat, write_jsonl

SWIFT = pytest.mark.xdist_group("swift")


@pytest.fixture
def start(reference_data):
    return f"--model {reference_data}/processors/qwen2.5-vl --model_type qwen2_5_vl --template qwen2_5_vl"


def run(dry_run, python, script):
    Path("train.sh").write_text(script)
    return dry_run("--train-config", "train.sh", python=python)


@SWIFT
def test_its_folder_its_variables_and_what_stays_unchecked(dry_run, python_of, start, here, monkeypatch):
    (here / "job/code").mkdir(parents=True)
    write_image(here / "job", "640x480.png")
    write_jsonl(here / "job/a.jsonl", [chat("<image>Hm?", images=["640x480.png"])])
    (here / "job/code/helper.py").write_text("")
    (here / "job/plugin.py").write_text("import os, helper\nassert os.environ['MINE'] == 'yes'")
    monkeypatch.setenv("MAX_PIXELS", "200704")
    options = "--external_plugins plugin.py --streaming true --max_steps 9 --max_length $LENGTH"
    script = f"cd job\nexport MAX_PIXELS=12544 MINE=yes PYTHONPATH=code\nswift sft {start} --dataset a.jsonl {options}"
    result = run(dry_run, python_of("swift"), script)
    assert (result.status, result.findings, result.json["summary"]["dry_run"]["rows"]) == (0, [], 1)
    unchecked = json.dumps(result.json["summary"]["not_checked"])
    assert "$LENGTH" in unchecked and "streaming" in unchecked and "external_plugins" not in unchecked


@SWIFT
def test_no_crash_rests_on_an_unresolved_option(dry_run, python_of, start, here):
    write_jsonl(here / "a.jsonl", [chat("<image>Hm?", images=["gone.png"], label=True), chat("Hm?", label=False)])
    options = "--rlhf_type kto --gradient_accumulation_steps $(expr 8 / 2)"
    result = run(dry_run, python_of("swift"), f"ROOT_IMAGE_DIR=$ROOT swift rlhf {start} --dataset a.jsonl {options}")
    assert (result.status, result.findings) == (0, []) and "ROOT_IMAGE_DIR" in result.unchecked["trainer-crash"]


def test_what_the_trainer_prints_has_no_secret(dry_run, wrapper, project, monkeypatch):
    write_jsonl(project / "a.jsonl", [chat("Hm?")])
    monkeypatch.setenv("ANY_NAME", "SECRET_OF_THE_ENVIRONMENT")
    monkeypatch.setenv("VLLINT_TRAINER_LOG", "log.txt")
    python = wrapper('cat "$1"/../*.json; echo SECRET_1 SECRET_2 "$ANY_NAME" >&2; exit 3')
    result = run(
        dry_run, python, "export MY_KEY=SECRET_1\nswift sft --model ./model --dataset a.jsonl --hub_token SECRET_2"
    )
    for text in result.err, Path("log.txt").read_text():
        assert "$MY_KEY <hub_token> $ANY_NAME" in text and "SECRET" not in text


@SWIFT
def test_a_fault_of_the_script_itself_is_not_cleared(dry_run, python_of, start, here):
    write_jsonl(here / "a.jsonl", [chat("Hm?")])
    result = run(dry_run, python_of("swift"), f"swift sft {start} \\\r\n --dataset a.jsonl\r\n")
    assert result.status == 1 and ["CRLF" in finding["message"] for finding in result.findings] == [True]
