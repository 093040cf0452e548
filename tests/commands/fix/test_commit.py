"""Whatever comes between the renames of `fix`: another run, a signal, a kill or a failure."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from support.rows import chat, read_jsonl, write_jsonl

NAMES = ["a.jsonl", "b.jsonl", "c.jsonl"]
FIX = ["fix", *NAMES, "--in-place", "--quarantine", "bad.jsonl"]
RENAMES = range(1, 6)  # of the quarantine, its reasons, and each input

# Signals itself on the n-th call of an os function, as an outside kill at that moment would.
SIGNALLED = """
import os, sys
from vllint.cli import main
name, nth, number = sys.argv.pop(1), int(sys.argv.pop(1)), int(sys.argv.pop(1))
real, calls = getattr(os, name), []
def signalled(*arguments, **options):
    calls.append(1)
    if len(calls) == nth:
        os.kill(os.getpid(), number)
    return real(*arguments, **options)
setattr(os, name, signalled)
main()
"""


def good(name):
    return chat("Hi", id=name)


def bad(name):
    return chat("<image>", id=name)


@pytest.fixture(autouse=True)
def inputs(here):
    for name in NAMES:
        write_jsonl(here / name, [good(name), bad(name)])


def signalled(call, nth, number, **options):
    command = [sys.executable, "-c", SIGNALLED, call, str(nth), str(int(number)), *FIX]
    return subprocess.run(command, capture_output=True, text=True, **options)


def before_rename(monkeypatch, nth, action):
    real, calls = os.replace, []

    def replace(*paths):
        calls.append(paths)
        if len(calls) == nth:
            action(*paths)
        real(*paths)

    monkeypatch.setattr(os, "replace", replace)


def fail(*_):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def is_untouched(here):
    return {path.name: read_jsonl(path) for path in here.iterdir()} == {one: [good(one), bad(one)] for one in NAMES}


def assert_finished(here, pattern="*"):
    assert sorted(path.name for path in here.glob(pattern)) == sorted([*NAMES, "bad.jsonl", "bad.jsonl.reasons.jsonl"])
    assert [read_jsonl(here / name) for name in NAMES] == [[good(name)] for name in NAMES]
    assert read_jsonl(here / "bad.jsonl") == list(map(bad, NAMES))
    assert [one["path"] for one in read_jsonl(here / "bad.jsonl.reasons.jsonl")] == NAMES


@pytest.mark.parametrize("nth", [1, 2, 3])
@pytest.mark.parametrize("is_made_first", [False, True])
def test_one_of_two_runs_gets_a_quarantine_name(vllint, here, monkeypatch, nth, is_made_first):
    """The second runs whole while a rename of the first is under way. The file system has no hard links."""
    statuses = []
    monkeypatch.setattr(os, "link", fail)
    for name in ["bad.jsonl", "bad.jsonl.reasons.jsonl"] * is_made_first:
        (here / name).touch()
    before_rename(monkeypatch, nth, lambda *_: statuses.append(vllint("fix", "b.jsonl", *FIX[-3:]).status))
    assert (vllint("fix", "a.jsonl", *FIX[-3:]).status, statuses) == (0, [2])
    assert read_jsonl(here / "bad.jsonl") == [bad("a.jsonl")]
    assert read_jsonl(here / "b.jsonl") == [good("b.jsonl"), bad("b.jsonl")]


@pytest.mark.slow
def test_four_runs_at_once_where_a_rename_is_slow(here):
    slow = "import os, time\nreal = os.replace\nos.replace = lambda *paths: (time.sleep(0.3), real(*paths))\n"
    names = [*NAMES, write_jsonl(here / "d.jsonl", [good("d.jsonl"), bad("d.jsonl")]).name]
    command = [sys.executable, "-c", slow + "from vllint.cli import main\nmain()", "fix"]
    runs = [subprocess.Popen([*command, name, *FIX[-3:]]) for name in names]
    assert sorted(run.wait() for run in runs) == [0, 2, 2, 2]
    rows = [row for name in (*names, "bad.jsonl") for row in read_jsonl(here / name)]
    assert sorted(map(str, rows)) == sorted(str(make(name)) for name in names for make in (good, bad))


@pytest.mark.parametrize("nth", RENAMES)
@pytest.mark.parametrize("took_place", [False, True])
def test_a_failed_rename_says_what_is_written_and_a_rerun_finishes(vllint, here, monkeypatch, nth, took_place):
    before_rename(monkeypatch, nth, lambda *paths: fail(took_place and os.rename(*paths)))
    result, done = vllint(*FIX), max(nth + took_place - 3, 0)
    assert result.status == 2 and is_untouched(here) == (not done)
    left = ", ".join(NAMES[done:]) or "no file"
    said = f"Written: {', '.join(NAMES[:done])}, bad.jsonl, bad.jsonl.reasons.jsonl. Not written: {left}."
    assert (said if done else "nothing was written") in result.err
    assert vllint(*FIX).status == 0
    assert_finished(here)


@pytest.mark.parametrize("edited", ["bad.jsonl", "c.jsonl"])
def test_a_rerun_trusts_no_file_that_has_changed_since(vllint, here, monkeypatch, edited):
    before_rename(monkeypatch, 4, fail)
    vllint(*FIX)
    write_jsonl(here / edited, [good("new"), bad("new")])
    before = {path: path.read_bytes() for path in here.iterdir()}
    assert vllint(*FIX).status == 2
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_a_row_that_is_added_during_the_renames_is_kept(vllint, here, monkeypatch):
    rows = [good("a.jsonl"), bad("a.jsonl"), good("late")]
    before_rename(monkeypatch, 2, lambda *_: write_jsonl(here / "a.jsonl", rows))
    assert "changed while" in vllint(*FIX).err
    assert read_jsonl(here / "a.jsonl") == rows and sorted(os.listdir(here)) == NAMES


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_leaves_nothing_or_waits_for_the_renames(here, tmp_path_factory, number):
    scratch = tmp_path_factory.mktemp("scratch")
    options = {
        "env": os.environ | {"TMPDIR": str(scratch)},
        "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL),
    }
    early = signalled("fsync", 2, number, **options)
    assert early.returncode == 128 + number and "Traceback" not in early.stderr and is_untouched(here)
    late = signalled("replace", 4, number, **options)
    assert late.returncode == 128 + number and f"all was written first: {', '.join(NAMES)}" in late.stderr
    assert_finished(here)
    assert not os.listdir(scratch)


@pytest.mark.slow
def test_a_hangup_is_ignored_under_nohup(here):
    result = signalled("fsync", 2, signal.SIGHUP, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert result.returncode == 0
    assert_finished(here)


@pytest.mark.slow
@pytest.mark.parametrize("nth", RENAMES)
def test_a_rerun_finishes_what_a_kill_left(vllint, here, nth):
    assert signalled("replace", nth, signal.SIGKILL).returncode == -signal.SIGKILL
    assert vllint(*FIX).status == 0
    assert_finished(here, "[!.]*")
