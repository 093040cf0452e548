import json
import os
import shutil
from pathlib import Path

import pytest

import vllint as library
from support.containers import CONTAINERS
from support.media import write_image
from support.projects import write
from support.rows import chat, write_jsonl
from vllint.commands.scan.scan import Scan
from vllint.core.settings import Flags
from vllint.engine.plan import planned
from vllint.reports.baseline.places import Places

GOOD = chat("Hi", images=[])
KNOWN = [chat(f"<image>Known {number}\nagain", images=[]) for number in range(3)]
NEW = chat("<image>New", images=[])


@pytest.fixture
def run(vllint, here):
    return lambda *arguments: vllint("scan", "-m", "qwen3-vl", "--format", "json", *arguments)


@pytest.fixture
def gate(run):
    """With KNOWN recorded in data/train.jsonl."""
    Path("data").mkdir()
    write_jsonl(Path("data/train.jsonl"), [GOOD, *KNOWN])
    assert run("data").status == 1
    assert outcome(run("data", "--write-baseline", "known.json")) == (0, [], 3, 0)
    return lambda *arguments: outcome(run(*arguments, "--baseline", "known.json"))


def outcome(result):
    """The status, the new findings' places, and how many are known and stale."""
    summary = result.json["summary"]
    assert summary["errors"] + summary["warnings"] == len(result.findings)
    places = [(os.path.basename(one["path"]), one["row"]) for one in result.findings]
    return result.status, places, summary["known"], summary["stale"]


def test_rows_may_move_and_the_file_stays_the_same(gate, run):
    write_jsonl(Path("data/train.jsonl"), [*KNOWN[::-1], "", GOOD, GOOD])
    assert gate("data") == (0, [], 3, 0)
    run("data", "--write-baseline", "again.json")
    assert Path("again.json").read_bytes() == Path("known.json").read_bytes()


@pytest.mark.parametrize("row", [NEW, KNOWN[0]], ids=["new", "copy"])
def test_a_new_finding_fails(gate, row):
    write_jsonl(Path("data/train.jsonl"), [*KNOWN, row])
    assert gate("data") == (1, [("train.jsonl", 3)], 3, 0)
    assert gate("data", "--max-error-rate", "30%")[0] == 0 and gate("data", "--max-error-rate", "20%")[0] == 1


def test_a_copy_in_another_file_is_new_even_if_only_that_file_is_given(gate):
    write_jsonl(Path("data/a.jsonl"), KNOWN[:1])
    assert gate("data") == (1, [("a.jsonl", 0)], 3, 0)
    assert gate("data/a.jsonl") == (1, [("a.jsonl", 0)], 0, 0)


def test_rows_may_change_files(gate):
    write_jsonl(Path("data/a.jsonl"), KNOWN[:1])
    write_jsonl(Path("data/train.jsonl"), KNOWN[1:])
    assert gate("data") == (0, [], 3, 0)
    Path("data/train.jsonl").rename("data/b.jsonl")
    assert gate("data/b.jsonl") == (0, [], 2, 1)


def test_another_working_directory_checkout_or_link(gate, run, here, monkeypatch, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(here, elsewhere / "copy")
    (elsewhere / "link").symlink_to(here)
    monkeypatch.chdir("data")
    assert outcome(run("train.jsonl", "--baseline", "../known.json")) == (0, [], 3, 0)
    monkeypatch.chdir(elsewhere)
    for data, baseline in [("copy", "copy"), ("link", here), (here, "link")]:
        assert outcome(run(f"{data}/data", "--baseline", f"{baseline}/known.json")) == (0, [], 3, 0)


@pytest.mark.parametrize("name", ["data.jsonl", "data.json", "data.csv"])
def test_a_checkout_with_other_line_ends(run, name):
    is_csv = name.endswith("csv")
    rows = [{"question": "<image>Two\nlines", "answer": "A"}] if is_csv else KNOWN
    CONTAINERS[name][0](rows, path := Path(name))
    path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n") + b"{broken\n" * name.endswith("l"))
    known = outcome(run(name, "--write-baseline", "known.json", "--ignore", "file-encoding"))[2]
    for file in (path, Path("known.json")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert known and outcome(run(name, "--baseline", "known.json", "--ignore", "file-encoding")) == (0, [], known, 0)


@pytest.mark.parametrize("name", ["data.json", "data.parquet"])
def test_rows_may_be_saved_in_another_form(gate, name):
    Path("data/train.jsonl").unlink()
    CONTAINERS[name][0](KNOWN, Path("data", name))
    assert gate("data") == (0, [], 3, 0)


def test_only_what_the_run_checked_is_stale_or_dropped(gate, run):
    write_jsonl(Path("data/other.jsonl"), [NEW, chat("<image>", images=["gone.png"])])
    run("data/other.jsonl", "--write-baseline", "known.json")
    assert gate("data") == (0, [], 5, 0)
    write_jsonl(Path("data/train.jsonl"), KNOWN[:1])
    assert gate("data/other.jsonl", "--no-media") == (0, [], 1, 0)
    assert gate("data", "--ignore", "marker-count") == (0, [], 1, 0)
    assert gate("data") == (0, [], 3, 2)
    run("data/train.jsonl", "--write-baseline", "known.json")
    assert gate("data") == (0, [], 3, 0)


def test_a_warning_that_becomes_an_error_is_new(run):
    write_jsonl(Path("a.jsonl"), [chat("Hi", id=1), chat("Hi", id="1")])
    run("a.jsonl", "--write-baseline", "known.json")
    write_jsonl(Path("a.jsonl"), [chat("Hi", id=2), chat("Hi", id=1), chat("Hi", id="1")])
    assert outcome(run("a.jsonl", "--baseline", "known.json", "--fail-on", "warning")) == (0, [], 1, 0)
    assert run("a.jsonl", "--baseline", "known.json", "--trainer", "llamafactory").errors == ["mixed-schema"]


def test_a_finding_that_stands_for_many_rows_hides_no_new_one(run, here):
    (here / "images").mkdir()
    write_image(here / "images", "64x64.png")
    rows = [chat(f"<image>{number}", images=["64x64.png"]) for number in range(7)]
    write_jsonl(Path("a.jsonl"), rows[:6])
    assert outcome(run("a.jsonl", "--write-baseline", "known.json")) == (0, [], 1, 0)
    write_jsonl(Path("a.jsonl"), rows)
    assert run("a.jsonl", "--baseline", "known.json").errors == ["setting-mismatch"]
    write_jsonl(Path("a.jsonl"), rows[:2])
    assert outcome(run("a.jsonl", "--baseline", "known.json"))[:3] == (0, [], 2)


def test_the_config_key_the_hooks_and_the_api(gate, run, vllint, monkeypatch):
    Path("vllint.toml").write_text('baseline = "known.json"\nmodel = "qwen3-vl"')
    assert vllint("fix", "--in-place", "--skip-non-datasets", "data/train.jsonl", "known.json").status == 0
    assert run(".", "--no-baseline").status == 1
    assert library.scan("data", model="qwen3-vl", baseline=Path("known.json")).summary["known"] == 3
    assert library.scan([NEW], model="qwen3-vl", write_baseline="rows.json").ok
    assert library.scan([NEW, NEW], model="qwen3-vl", baseline="rows.json").errors == 1
    monkeypatch.chdir("data")
    assert outcome(run("train.jsonl")) == (0, [], 3, 0)
    Path("vllint.toml").write_text('write-baseline = "known.json"')
    assert "only be given on the command line" in run("train.jsonl").err


def test_the_other_rows_of_a_table_change_no_known_one(run):
    known = KNOWN[0] | {"score": 2, "meta": {"a": 1}}
    write("a.parquet", [known])
    run("a.parquet", "--write-baseline", "known.json")
    write("a.parquet", [GOOD | {"score": 0.5, "meta": {"b": 1}, "source": "web"}, known])
    assert outcome(run("a.parquet", "--baseline", "known.json")) == (0, [], 1, 0)


def test_data_outside_the_checkout_has_its_absolute_path(here):
    write_jsonl(here / "a.jsonl", KNOWN)
    with planned([str(here / "a.jsonl")], Flags({"model": "qwen3-vl"})) as plan:
        scan = Scan(plan)
    assert Places("/checkout/deep/known.json", scan).name(str(here / "a.jsonl")) == str(here / "a.jsonl")
    assert Places("deep/known.json", scan).name(str(here / "a.jsonl")) == "../a.jsonl"


@pytest.mark.slow
def test_schema_1_opens_for_ever(run, here):
    """The folder is as the first release with baselines wrote it. Never edit it or write it again."""
    shutil.copytree(Path(__file__).parent / "baseline-1", here, dirs_exist_ok=True)
    assert outcome(run("data", "--max-length", "512", "--baseline", "known.json")) == (0, [], 11, 0)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "there is no baseline"),
        ('{"schema": 2}', "upgrade"),
        ('{"schema": 1, "findings": []}', "not a baseline"),
        ('{"schema": 1, "known": [{"path": 3}]}', "known[0]"),
        ('{"schema": 1, "known": [\n<<<<<<< HEAD\n', "merge conflict"),
        (json.dumps(GOOD), "not a baseline"),
    ],
)
def test_what_is_no_baseline_is_neither_read_nor_replaced(run, text, said):
    write_jsonl(Path("a.jsonl"), KNOWN)
    if text is not None:
        Path("b.json").write_text(text)
    for flag in ["--baseline", "--write-baseline"][: 1 + bool(text)]:
        result = run("a.jsonl", flag, "b.json")
        assert result.status == 2 and said in result.err
    assert text is None or Path("b.json").read_text() == text


def test_no_report_or_baseline_replaces_an_input(gate, run):
    before = {path: path.read_bytes() for path in (Path("known.json"), Path("data/train.jsonl"))}
    assert (
        run("data", "--write-baseline", "data/train.jsonl").status == run("data", "--write-baseline", "-").status == 2
    )
    assert run("data", "--baseline", "known.json", "--output", "known.json").status == 2
    assert before == {path: path.read_bytes() for path in before}


def test_the_verdict_still_counts_known_errors(gate, run, vllint):
    summary = run("data", "--baseline", "known.json").json["summary"]
    assert (summary["passed"], summary["known_errors"], summary["trained_rows"]) == (True, 3, 1)
    assert summary["verdict_text"] == run("data").json["summary"]["verdict_text"]
    write_jsonl(Path("data/train.jsonl"), [GOOD, *KNOWN[:2]])
    *_, left_out, totals, verdict = vllint("scan", "data", "--baseline", "known.json").out.splitlines()
    assert "2 known errors" in left_out and "1 more is stale" in left_out
    assert totals == "No new errors." and "would stop" in verdict
