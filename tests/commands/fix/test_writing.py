"""Nothing is lost, whatever happens while `fix` writes."""

import errno
import os
import subprocess
import sys

import pytest

from support.media import image_bytes, write_image, write_video
from support.rows import by_hand, chat, read_jsonl, write_jsonl
from vllint.commands.fix import staging

CLEAN, DRIFTED, BROKEN = by_hand(4, grids=[[1, 4, 4]]), by_hand(5, grids=[[1, 4, 4]]), chat("<image>")


@pytest.fixture
def data(tmp_path):
    return write_jsonl(tmp_path / "data.jsonl", [CLEAN, DRIFTED, BROKEN, "not json", CLEAN])


def test_in_place_keeps_the_mode_and_the_link(vllint, data, tmp_path):
    data.chmod(0o640)
    (tmp_path / "link.jsonl").symlink_to(data)
    assert vllint("fix", tmp_path / "link.jsonl", "--in-place").status == 1
    assert (tmp_path / "link.jsonl").is_symlink() and data.stat().st_mode & 0o777 == 0o640
    assert (
        data.read_bytes() == write_jsonl(tmp_path / "expected", [CLEAN, CLEAN, BROKEN, "not json", CLEAN]).read_bytes()
    )
    before = data.stat()
    vllint("fix", tmp_path / "link.jsonl", "--in-place")
    assert (data.stat().st_ino, data.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_diff_writes_nothing_and_applies(vllint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_jsonl(tmp_path / "data.jsonl", [CLEAN, DRIFTED, CLEAN, DRIFTED])
    result = vllint("fix", "data.jsonl", "--diff")
    assert result.status == 1 and read_jsonl(data)[1] == DRIFTED
    subprocess.run(["git", "apply", "--unidiff-zero", "-p0"], input=result.out.encode(), check=True)
    assert read_jsonl(data) == [CLEAN] * 4


def test_rows_in_equal_rows_out_and_quarantined(vllint, data, tmp_path):
    original, aside = data.read_bytes().splitlines(keepends=True), tmp_path / "bad.jsonl"
    result = vllint("fix", data, "--in-place", "--quarantine", aside, "--format", "json")
    assert (result.status, result.findings, result.json["summary"]["quarantined_rows"]) == (0, [], 2)
    assert read_jsonl(data) == [CLEAN] * 3 and aside.read_bytes() == b"".join(original[2:4])
    reasons = read_jsonl(tmp_path / "bad.jsonl.reasons.jsonl")
    assert [(one["row"], one["line"], one["findings"][0]["rule"]) for one in reasons] == [
        (2, 3, "marker-count"),
        (3, 4, "invalid-row"),
    ]
    assert vllint("fix", data, "--in-place", "--quarantine", aside).status == 0
    assert aside.read_bytes() == b"".join(original[2:4])


def test_an_existing_quarantine_is_never_overwritten(vllint, data, tmp_path):
    before, aside = data.read_bytes(), write_jsonl(tmp_path / "bad.jsonl", ["precious"])
    assert vllint("fix", data, "--in-place", "--quarantine", aside).status == 2
    assert (data.read_bytes(), aside.read_text()) == (before, "precious\n")


@pytest.mark.parametrize(
    ("bad", "good", "flags", "status"),
    [(20, 80, [], 0), (21, 79, [], 2), (21, 79, ["--max-quarantine", "25%"], 0), (8, 2, [], 0), (10, 0, [], 2),
     (8, 2, ["--max-quarantine", "0.5"], 2)],
)  # fmt: skip
def test_the_share_that_may_be_quarantined(vllint, tmp_path, bad, good, flags, status):
    data = write_jsonl(
        tmp_path / "data.jsonl", [chat("<image>", images=["unmounted/a.png"])] * bad + [chat("Hi")] * good
    )
    assert vllint("fix", data, "--in-place", "--quarantine", tmp_path / "bad.jsonl", *flags).status == status
    assert len(read_jsonl(data)) == good + (bad if status else 0)
    assert (tmp_path / "bad.jsonl").exists() == (status == 0)


def test_no_quarantine_while_a_whole_dataset_error_stands(vllint, tmp_path):
    (tmp_path / "media").mkdir()
    data = write_jsonl(
        tmp_path / "data.jsonl", [chat("<image>", images=[write_image(tmp_path / "media", "64x64.png")])] * 6
    )
    result = vllint("fix", data, "--in-place", "--quarantine", tmp_path / "bad.jsonl", "--max-quarantine", "100%")
    assert result.status == 2 and "setting-mismatch" in result.err and len(read_jsonl(data)) == 6


def test_several_inputs(vllint, tmp_path):
    inputs = [write_jsonl(tmp_path / name, [DRIFTED, BROKEN]) for name in ("a.jsonl", "b.jsonl")]
    inputs[0].write_text(inputs[0].read_text().rstrip())
    assert vllint("fix", *inputs, "-o", tmp_path / "out", "--quarantine", tmp_path / "bad.jsonl").status == 0
    assert [read_jsonl(tmp_path / "out" / path.name) for path in inputs] == [[CLEAN]] * 2
    assert read_jsonl(tmp_path / "bad.jsonl") == [BROKEN] * 2


def test_the_user_is_told_when_media_paths_stop_resolving(vllint, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [chat("<image>", images=[write_image(tmp_path, "64x64.png")])])
    (tmp_path / "elsewhere").mkdir()
    assert "--media-root" not in vllint("fix", data, "-o", tmp_path / "out.jsonl").err
    assert f"--media-root {tmp_path}" in vllint("fix", data, "-o", tmp_path / "elsewhere/out.jsonl").err


@pytest.mark.slow
def test_a_write_that_runs_out_of_room(tmp_path):
    import resource

    data = write_jsonl(tmp_path / "data.jsonl", [DRIFTED] + [CLEAN] * 500)
    before = data.read_bytes()
    result = subprocess.run(
        [sys.executable, "-m", "vllint", "fix", data, "--in-place"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert result.returncode == 2 and b"can't write" in result.stderr
    assert data.read_bytes() == before and os.listdir(tmp_path) == ["data.jsonl"]


def test_a_disk_that_is_found_full_on_sync(vllint, data, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = data.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    result = vllint("fix", data, "--in-place", "--quarantine", tmp_path / "bad.jsonl")
    assert result.status == 2 and "No space left" in result.err
    assert data.read_bytes() == before and os.listdir(tmp_path) == ["data.jsonl"]


def test_an_input_that_changes_meanwhile(vllint, data, tmp_path, monkeypatch):
    real, expected = staging._Staging.stage, data.read_bytes() + b"appended\n"

    def stage_then_append(*arguments):
        staged = real(*arguments)
        data.write_bytes(expected)
        return staged

    monkeypatch.setattr(staging._Staging, "stage", stage_then_append)
    result = vllint("fix", data, "--in-place")
    assert result.status == 2 and "changed" in result.err
    assert data.read_bytes() == expected and os.listdir(tmp_path) == ["data.jsonl"]


@pytest.mark.parametrize(
    "command",
    ["scan -o", "count -o", "stats -o", "fix -o", "fix --in-place --report", "fix --in-place --quarantine"],
)
def test_no_output_overwrites_a_media_file(vllint, here, command):
    (here / "report.json").write_bytes(image_bytes(64, 64, "JPEG"))
    (here / "empty.png").touch()
    (here / "page.jpg").write_text("<html>")
    (here / "link.txt").symlink_to("page.jpg")
    os.rename(write_video(here / "clip.mp4", 2), "clip")
    images = [write_image(here, "64x64.png"), "report.json", "empty.png", "page.jpg"]
    write_jsonl(here / "data.jsonl", [chat("<image>" * 4 + "<video>", images=images, videos=["clip"]), CLEAN])
    before = {path: path.read_bytes() for path in here.iterdir()}
    name, *flags = command.split()
    for target in (*images, "link.txt", "clip"):
        result = vllint(name, "data.jsonl", *flags, target)
        assert result.status == 2 and "media file" in result.err
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_no_output_overwrites_an_earlier_quarantine(vllint, data, tmp_path):
    aside = tmp_path / "bad.jsonl"
    assert vllint("fix", data, "--in-place", "--quarantine", aside).status == 0
    before = aside.read_bytes()
    assert vllint("fix", data, "-o", aside).status == vllint("scan", data, "-o", aside).status == 2
    assert aside.read_bytes() == before


@pytest.mark.parametrize("store", ["hub/datasets--org--set/blobs", ".git/annex/objects/Xk", ".dvc/cache/files"])
def test_a_link_into_a_cache_is_not_written_through(vllint, data, here, store):
    (here / store).mkdir(parents=True)
    blob, before = here / store / ("0a" * 20), data.read_bytes()
    data.rename(blob)
    data.symlink_to(blob)
    result = vllint("fix", data, "--in-place")
    assert result.status == 2 and "use --output" in result.err
    assert vllint("fix", data, "-o", "fixed.jsonl").status == 1
    assert vllint("fix", "fixed.jsonl", "-o", data).status == 2
    assert blob.read_bytes() == before
