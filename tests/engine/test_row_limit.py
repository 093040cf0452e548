"""A trainer that loads only a dataset's first rows."""

import json
from pathlib import Path

import pytest

from support.rows import chat, read_jsonl, write_jsonl

GOOD, BAD = chat("What is it?", images=[]), chat("<image>What is it?", images=["gone.png"])
TAGS = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}


@pytest.fixture
def limited(vllint, here):
    def run(rows, most, *flags, command="scan"):
        write_jsonl(Path("set.jsonl"), rows)
        columns = {"messages": "messages", "images": "images"}
        entry = {"file_name": "set.jsonl", "formatting": "sharegpt", "columns": columns, "tags": TAGS}
        Path("dataset_info.json").write_text(json.dumps({"set": entry}))
        config = {"model_name_or_path": "qwen3-vl", "template": "qwen3_vl_nothink", "dataset": "set"}
        Path("train.json").write_text(json.dumps(config | {"dataset_dir": ".", "max_samples": most}))
        return vllint(command, "--train-config", "train.json", *(("--format", "json") * (command != "count")), *flags)

    return run


@pytest.mark.parametrize("jobs", [1, 2])
def test_rows_past_the_limit_are_neither_judged_nor_trained(limited, jobs):
    result = limited([GOOD] * 699 + [BAD] * 301, 700, "--jobs", jobs)
    summary = result.json["summary"]
    assert [(one["rule"], one["row"]) for one in result.findings] == [("missing-media", 699)]
    assert (summary["rows"], summary["trained_rows"]) == (1000, 699)


@pytest.mark.parametrize(("late", "rule"), [("{", "invalid-row"), (GOOD | {"id": "b"}, "mixed-schema")])
def test_the_whole_file_is_still_parsed(limited, late, rule):
    assert limited([GOOD | {"id": 1}, late], 1).errors == [rule]


def test_count_gives_every_row(limited):
    assert [line.get("error") for line in limited([GOOD] * 3, 1, command="count").lines] == [None] * 3


def test_a_quarantine_takes_them_too(limited):
    result = limited([BAD, GOOD, BAD, GOOD, BAD], 2, "--in-place", "--quarantine", "out.jsonl", command="fix")
    assert read_jsonl(Path("set.jsonl")) == [GOOD, GOOD] and result.status == 0
