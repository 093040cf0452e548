import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from support.rows import by_hand, chat, write_jsonl
from vllint.reports.formats import junit, sarif

DRIFTED = by_hand(5, grids=[[1, 4, 4]])
HOSTILE = "\x00\x1b[2J\n::error::x ##[error]y %0A <script>&]]> | [a](http://b) {0} \ud800 \uffff"
ROWS = [chat("Hi", ""), DRIFTED, chat("<image>", images=[HOSTILE]), {HOSTILE: 1}]
NAME = "a b,c:%\n::x.jsonl"


@pytest.mark.slow
def test_sarif_is_valid(vllint, here):
    if "VLLINT_SARIF_SCHEMA" not in os.environ:
        pytest.skip("VLLINT_SARIF_SCHEMA does not name the SARIF 2.1.0 schema")
    log = vllint("scan", write_jsonl(here / NAME, ROWS), "--format", "sarif").json
    schema = json.loads(Path(os.environ["VLLINT_SARIF_SCHEMA"]).read_text())
    jsonschema.validate(log, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(log | {"runs": [{"results": []}]}, schema)
    place = log["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert place == {"artifactLocation": {"uri": "a%20b%2Cc%3A%25%0A%3A%3Ax.jsonl"}, "region": {"startLine": 2}}


def test_sarif_fingerprints_are_distinct_and_survive_a_move(vllint, here):
    def fingerprints(rows):
        results = vllint("scan", write_jsonl(here / "data.jsonl", rows), "--format", "sarif").json["runs"][0]["results"]
        return {one["partialFingerprints"]["primaryLocationLineHash"] for one in results}

    before = fingerprints([DRIFTED, DRIFTED, chat("<image>")])
    assert len(before) == 3
    assert before < fingerprints([DRIFTED | {"id": 1}, chat("<image>"), chat("Hi"), DRIFTED, DRIFTED])


@pytest.mark.slow
@pytest.mark.parametrize("path_length", [1, 150])
def test_sarif_stays_within_githubs_limits(vllint, here, path_length):
    data = write_jsonl(here / ("d" * path_length), [chat("Hi", "")] * 26_000 + [DRIFTED])
    result = vllint("scan", data, "--format", "sarif", "-j1")
    (run,) = result.json["runs"]
    assert len(result.out.encode()) < 10**7 and len(run["results"]) <= sarif.MAX_RESULTS == 25_000
    assert run["results"][0]["ruleId"] == "token-drift"
    notes = [one["message"]["text"] for one in run["invocations"][0]["toolExecutionNotifications"]]
    assert notes[0].startswith(f"{26_001 - len(run['results']):,} findings left out")


def test_github_annotations_and_summary(vllint, here, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(here / "summary.md"))
    (here / "summary.md").write_text("earlier step\n")
    result = vllint("scan", write_jsonl(here / NAME, ROWS + [DRIFTED] * 50), "--format", "github")
    commands = [line for line in result.out.split("\n") if line.lstrip().startswith("::")]
    assert commands[0].startswith("::error file=a b%2Cc%3A%25%0A%3A%3Ax.jsonl,line=2,title=vllint token-drift::row 1: ")
    assert [line.split()[0] for line in commands] == ["::error"] * 10 + ["::warning"] * 2 + ["::notice"] * 2
    assert "would stop" in commands[-2] and commands[-1].startswith("::notice title=vllint::43 more findings")
    assert "##[" not in result.out and "%250A" in result.out and all(map(str.isprintable, result.out.split("\n")))
    summary = (here / "summary.md").read_text()
    assert summary.startswith("earlier step\n## vllint failed") and "5 more findings" in summary
    assert not re.search(r"<script|\]\(|http://", summary)
    assert {line.count("|") for line in summary.splitlines() if "|" in line} == {4}


def test_junit(vllint, here, monkeypatch):
    data = write_jsonl(here / NAME, ROWS)
    suite = ElementTree.fromstring(vllint("scan", data, "--format", "junit").out).find("testsuite")
    counts = [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/skipped")]
    assert counts == [int(suite.get(name)) for name in ("tests", "failures", "skipped")] and counts[1] == 3
    assert "<script>&]]>" in suite.findall("*/failure")[1].get("message")
    monkeypatch.setattr(junit, "MAX_CASES", 1)
    assert "4 more findings not shown" in vllint("scan", data, "--format", "junit").out
