import os
import pty
import subprocess
import sys

import pytest

from support.media import write_image
from support.rows import by_hand, chat, write_jsonl

DRIFTED = by_hand(5, grids=[[1, 4, 4]])


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.jsonl").symlink_to(write_jsonl(tmp_path / "data.jsonl", [DRIFTED]))
    return tmp_path


@pytest.mark.parametrize(
    "arguments",
    [
        "scan", "scan absent.jsonl", "scan *.csv", "scna data.jsonl", "scan data.jsonl --nope",
        "scan data.jsonl --model qwen3vl", "scan data.jsonl --model ./absent", "scan data.jsonl --model data.jsonl",
        "scan data.jsonl --model org/absent", "scan data.jsonl --max-length 0", "scan data.jsonl --max-length x",
        "scan data.jsonl --fps nan", "scan data.jsonl --engine slow", "scan data.jsonl --trainer nope",
        "scan data.jsonl --select drift", "scan data.jsonl --format xml", "scan data.jsonl --media-root absent",
        "scan data.jsonl --min-pixels 9 --max-pixels 4", "scan data.jsonl --no-media --decode",
        "scan data.jsonl -o link.jsonl", "scan data.jsonl -o absent/report", "count data.jsonl -o data.jsonl",
        "fix data.jsonl", "fix data.jsonl --diff --in-place", "fix data.jsonl -o link.jsonl",
        "fix data.jsonl --in-place --report data.jsonl", "fix data.jsonl -o out --quarantine link.jsonl",
        "fix data.jsonl -o out --report out", "fix data.jsonl -o out --max-quarantine lots",
        "verify data.jsonl --rows 0",
    ],
)  # fmt: skip
def test_bad_usage_gets_one_line(vllint, here, arguments):
    before = (here / "data.jsonl").read_bytes()
    result = vllint(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert (here / "data.jsonl").read_bytes() == before and sorted(os.listdir(here)) == ["data.jsonl", "link.jsonl"]


@pytest.mark.parametrize("content", ["", "\n \n", "[]", '{"name": "package"}', "a,b\n1,2\n"])
@pytest.mark.parametrize("command", ["scan", "scan --ignore invalid-row", "count", "fix -o out", "verify"])
def test_a_file_with_no_samples_never_passes(vllint, here, command, content):
    (here / "other.json").write_text(content)
    assert vllint(*command.split(), "other.json").status == 2
    assert not (here / "out").exists()


def test_an_empty_file_among_others_never_passes(vllint, here):
    (here / "empty.jsonl").touch()
    assert vllint("scan", write_jsonl(here / "clean.jsonl", [chat("Hi")]), "empty.jsonl").status == 2


def test_the_json_report(scan, here):
    report = scan(here / "data.jsonl").json
    assert report["schema"] == 1 and {"rows": 1, "errors": 1, "warnings": 0}.items() <= report["summary"].items()
    assert {"rule": "over-length", "rows": 1, "reason": "no length limit given"} in report["summary"]["not_checked"]
    fields = "rule severity path row line field expected actual message fix remedy fingerprint"
    assert list(report["findings"][0]) == fields.split()


def test_count_lines(vllint, here):
    rows = [chat("<image>", images=[write_image(here, "512x448.png")]), chat("<image>", images=["absent.png"]), DRIFTED]
    write_jsonl(here / "data.jsonl", rows)
    result = vllint("count", "data.jsonl", "--model", "qwen3-vl")
    media = [{"kind": "image", "grid_thw": [1, 28, 32], "tokens": 224}]
    assert result.lines[0] == {"path": "data.jsonl", "row": 0, "length": None, "media": media}
    assert result.status == 1 and "absent.png" in result.lines[1]["error"]
    assert result.lines[2]["length"] == len(DRIFTED["input_ids"])


def test_repeats_are_grouped(vllint, here):
    write_jsonl(here / "data.jsonl", [DRIFTED] * 40)
    grouped = vllint("scan", "data.jsonl").out
    assert grouped.startswith("data.jsonl:1: error[token-drift]: ") and grouped.count("help:") == 1
    assert "35 more, at data.jsonl:6, 7" in grouped and "40 errors in 40 rows" in grouped
    assert vllint("scan", "data.jsonl", "--show-all").out.count("error[token-drift]") == 40


def test_text_from_the_data_stays_text(vllint, here):
    hostile = "\x1b[2J\u202e\x9b[bold]\n::error::x"
    data = write_jsonl(here / "a\x1b[31m.jsonl", [chat("<image>", images=[hostile]), {hostile: 1}])
    output = vllint("scan", data).out
    assert "[bold]" in output and all(line.isprintable() and not line.startswith("::") for line in output.split("\n"))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["scan --format json", "count", "fix --diff"])
def test_a_pool_gives_the_same_output(vllint, here, command):
    write_jsonl(here / "data.jsonl", [DRIFTED, "", chat("Hi"), "{", chat("<image>", id=1), chat("Hi", id="a")] * 150)
    pooled = subprocess.run(
        [sys.executable, "-m", "vllint", *command.split(), "data.jsonl", "-j2"], capture_output=True, text=True
    )
    alone = vllint(*command.split(), "data.jsonl", "-j1")
    assert (pooled.returncode, pooled.stdout) == (alone.status, alone.out)


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(here):
    write_jsonl(here / "data.jsonl", [DRIFTED] * 3000)
    command = [sys.executable, "-m", "vllint", "count", "data.jsonl", "-m", "qwen3-vl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.slow
def test_progress_shows_on_a_terminal_only(here):
    command = [sys.executable, "-c", "from vllint.cli import console, main; console._PATIENCE = 0; main()"]
    command += ["scan", "data.jsonl", "-m", "qwen3-vl"]
    assert subprocess.run(command, capture_output=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    assert b"1 rows" in os.read(screen, 65536)
    os.close(screen)
