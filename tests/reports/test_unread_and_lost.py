"""The gate fails a run that loses most of a dataset, or trains on one that was never read."""

from pathlib import Path

import pytest

import vllint as library
from released.models import write_model
from support.media import write_image
from support.projects import BAD, GOOD, llamafactory_project, write
from support.rows import chat

SHORT, LONG = chat("Hi"), chat("Hi", "a cat " * 400)
CONFIG = ("--train-config", "train.yaml", "--format", "json")


@pytest.fixture
def model(here):
    write_model("qwen2.5", here / "model")
    return "./model"


@pytest.mark.parametrize("trainer", ["hf", "llamafactory", "swift"])
@pytest.mark.parametrize(("lost", "flags", "fails"), [(5, (), False), (6, (), True), (6, ("--max-lost", "60%"), False)])
def test_more_than_half_of_the_rows_lost_is_an_error(scan, model, trainer, lost, flags, fails):
    rows = [LONG] * lost + [SHORT] * (10 - lost)
    result = scan(rows, "--trainer", trainer, "--max-length", 200, *flags, model=model)
    assert (result.status, result.errors) == (int(fails), ["lost-rows"] * fails)
    assert result.json["summary"]["verdict"] == "trains"


def test_it_needs_no_other_rule_and_no_error_rate_excuses_it(scan, model):
    flags = ("--trainer", "swift", "--max-length", 200, "--select", "lost-rows", "--max-error-rate", "100%")
    result = scan([LONG, LONG, SHORT], *flags, model=model)
    assert result.status == 1 and [one["actual"] for one in result.findings] == [2]


def test_a_cut_that_spares_the_end_token_loses_no_row(scan, vllint, model, here):
    write("one.jsonl", [LONG])
    length = vllint("count", "one.jsonl", "-m", model).lines[0]["length"]
    assert scan([LONG], "--max-length", length - 1, model=model).rules == ["over-length"]  # only its line end
    assert scan([LONG], "--max-length", length - 2, model=model).errors == ["lost-rows"]
    Path("train.yaml").write_text(f"model: {model}\ndataset: one.jsonl\nmax_length: 200\ntruncation_strategy: left\n")
    assert vllint("scan", *CONFIG).rules == ["over-length"]


def test_rows_that_a_quarantine_takes_are_not_lost(fix, model, here):
    rows, result = fix(
        [BAD, BAD, LONG, SHORT], "--trainer", "swift", "--max-length", 200, "--quarantine", "q", model=model
    )
    assert (len(rows), result.status) == (2, 0)


def test_a_baseline_excuses_no_far_larger_loss(scan, model):
    def status(lost, flag, kept=5):
        rows = [LONG] * lost + [SHORT] * kept
        return scan(rows, "--trainer", "swift", "--max-length", 200, flag, "known.json", model=model).status

    assert status(20, "--write-baseline") == 0
    assert [status(lost, "--baseline") for lost in (15, 21, 40)] == [0, 0, 1]
    assert status(20, "--baseline", kept=1) == 1


def test_a_known_missing_dataset_excuses_no_other(vllint, here):
    write("a.jsonl", [SHORT])
    write("b.jsonl", [SHORT])
    Path("train.yaml").write_text("model: qwen2.5-vl\ndataset: [a.jsonl, b.jsonl, old.jsonl]\n")
    vllint("scan", *CONFIG, "--write-baseline", "known.json")
    assert vllint("scan", *CONFIG, "--baseline", "known.json").status == 0
    assert vllint("scan", *CONFIG, "--ignore", "invalid-config").status == 2
    Path("b.jsonl").rename("old.jsonl")
    assert vllint("scan", *CONFIG, "--baseline", "known.json").errors == ["invalid-config"]


def test_a_known_fault_of_one_file_excuses_no_other_of_its_name(vllint, here):
    def scan(broken, flag):
        for folder in "ab":
            write(f"data/{folder}/train.jsonl", [SHORT])
        Path(f"data/{broken}/train.jsonl").write_text(Path("data/a/train.jsonl").read_text(), "utf-16")
        return vllint("scan", "data/a", "data/b", "--trainer", "swift", flag, "known.json").status

    assert (scan("a", "--write-baseline"), scan("a", "--baseline"), scan("b", "--baseline")) == (0, 0, 1)


class TestADatasetThatWasNotRead:
    @pytest.fixture(autouse=True)
    def project(self, here):
        llamafactory_project("qwen2.5-vl", dataset="val,remote", eval_dataset=None)

    @pytest.mark.parametrize("flags", [(), ("--strict",), ("--max-error-rate", "100%")])
    def test_gives_the_report_and_exit_2(self, vllint, flags):
        result = vllint("scan", *CONFIG, *flags)
        assert (result.status, result.json["summary"]["rows"], result.json["summary"]["passed"]) == (2, 2, False)
        assert "(remote)" in result.err and "--exclude" in result.err

    def test_errors_come_first(self, vllint):
        write("data/val.json", [GOOD, BAD])
        assert vllint("scan", *CONFIG).status == 1

    def test_no_errors_does_not_stand_alone(self, vllint):
        assert "No errors in what was checked." in vllint("scan", *CONFIG[:2]).out

    def test_can_be_excluded(self, vllint):
        result = vllint("scan", *CONFIG, "--exclude", "remote")
        assert result.status == 0 and result.json["summary"]["verdict_text"].endswith("as far as was checked.")
        assert vllint("scan", *CONFIG, "--exclude", "other").status == 2
        Path("vllint.toml").write_text('exclude = ["rem*"]')
        assert vllint("scan", *CONFIG).status == 0

    def test_in_python(self):
        with pytest.raises(library.VllintError, match="did not read"):
            library.scan(train_config="train.yaml")
        assert library.scan(train_config="train.yaml", exclude=["remote"]).ok


def test_only_rows_that_were_checked_are_said_to_train(scan, tmp_path):
    write_image(tmp_path, "64x64.png")
    remote = chat("<image>What is it?", images=["https://example.invalid/a.png"])
    summary = scan([GOOD, remote, remote]).json["summary"]
    assert (summary["trained_rows"], summary["unchecked_rows"]) == (1, 2)
    assert "train on 1 of 3 rows" in summary["verdict_text"]
    assert scan([GOOD], "--no-media").json["summary"]["verdict"] == "unknown"


def test_a_bare_1_is_no_error_rate(scan):
    assert "1% or 100%" in scan([SHORT], "--max-error-rate", "1").err
