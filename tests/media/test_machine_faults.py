"""A fault of the machine is retried, and then ends the run. It is never a finding, wherever it strikes."""

import errno
import glob
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from PIL import Image, ImageFile

from support.containers import CONTAINERS
from support.faults import break_storage
from support.marks import quick_among
from support.media import image_bytes, write_image, write_video
from support.rows import chat, write_jsonl
from vllint.core import folders
from vllint.core import retries as faults

NUMBERS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOTCONN)


@pytest.fixture
def each_fault(vllint, monkeypatch):
    """Runs a command with each of its calls on a path failing in turn: once, and then from there on."""
    monkeypatch.setattr(faults, "PAUSES", (0, 0))

    def run(within, *command):
        def with_faults(first, last):
            calls = count()

            def fails(_, path):
                return NUMBERS[first % len(NUMBERS)] if within in path and first <= next(calls) <= last else None

            with monkeypatch.context() as patch:
                break_storage(patch.setattr, fails)
                return vllint(*command, "-m", "qwen3-vl", "--format", "json", "-j1"), next(calls)

        expected, total = with_faults(0, -1)
        assert total > 1 and expected.status < 2
        for nth in range(total):
            assert with_faults(nth, nth)[0] == expected, nth
            result, _ = with_faults(nth, 10**6)
            assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), nth
            assert os.strerror(NUMBERS[nth % len(NUMBERS)]) in result.err and "damaged" not in result.err
        return expected

    return run


@pytest.mark.parametrize("suffix", quick_among(["jpg", "png", "webp", "gif", "tiff", "mp4", "mkv"], "jpg"))
@pytest.mark.parametrize("flags", [[], ["--decode"]])
def test_in_a_media_file(each_fault, here, suffix, flags):
    kind = "video" if suffix in ("mp4", "mkv") else "image"
    name = write_video(here / f"a-640x480.{suffix}", 6) if kind == "video" else write_image(here, f"a-64x48.{suffix}")
    write_jsonl(here / "data.jsonl", [chat(f"<{kind}>", **{f"{kind}s": [name]})])
    assert "unreadable-media" not in each_fault(name, "scan", "data.jsonl", *flags).rules


def test_in_the_search_for_a_missing_file(each_fault, here):
    (here / "media").mkdir()
    for name in ("A.png", "B.png", "B.PNG"):
        (here / "media" / name).write_bytes(image_bytes(64, 64))
    write_jsonl(here / "data.jsonl", [chat("<image>", images=[f"media/{name}.png"]) for name in "ab"])
    assert [one["fix"] for one in each_fault(f"{here}/media", "scan", "data.jsonl").findings] == ["safe", None]


@pytest.mark.parametrize("container", quick_among(CONTAINERS, "data.jsonl.gz"))
def test_in_a_dataset(each_fault, here, container):
    (here / "set").mkdir()
    CONTAINERS[container][0]([chat("Hi", id="a"), chat("<image>", id="b")], here / "set" / container)
    assert each_fault(f"{here}/set/", "scan", "set").rules == ["marker-count"]


@pytest.mark.slow
@pytest.mark.parametrize("given", ["set", "set/**/*.jsonl", "set/*/*"])
def test_in_a_folder_of_datasets(each_fault, here, given):
    for name in ("a/1.jsonl", "b/2.jsonl", "b/no-suffix"):
        (here / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(here / "set" / name, [chat("<image>")])
    assert len(each_fault(f"{here}/set", "scan", given).findings) == 3 - given.endswith("jsonl")


@pytest.mark.parametrize(
    "pattern", ["*", "**", "**/*.x", "a/**", "a/**/c.x", "*/", "[ab]/?.x", "*/.*", "*/b/c.x", "z/*"]
)
def test_patterns_match_as_in_glob(here, pattern):
    for name in ("c.x", "a/c.x", "a/b/c.x", "a/.d/c.x", "a/.e.x", "b/d.x"):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).touch()
    (here / "link").symlink_to("a")
    (here / "dangling.x").symlink_to("nowhere")
    for full in (pattern, f"{here}/{pattern}", f"./{pattern}"):
        assert folders.matches(full) == sorted(glob.glob(full, recursive=True))


def test_a_file_that_may_not_be_read_is_still_a_finding(scan, tmp_path, monkeypatch):
    break_storage(monkeypatch.setattr, lambda _, path: errno.EACCES if path.endswith(".png") else None)
    assert scan([chat("<image>", images=[write_image(tmp_path, "64x64.png")])]).rules == ["unreadable-media"]


def test_memory_that_runs_out_in_pillow(scan, tmp_path, monkeypatch):
    rows = [chat("<image>", images=[write_image(tmp_path, "64x64.png")])]
    monkeypatch.setattr(faults, "PAUSES", ())
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda _: bytes(2**62))
    result = scan(rows, "--decode")
    assert result.status == 2 and "out of memory" in result.err


@pytest.mark.parametrize("is_lasting", [False, True])
def test_under_the_real_processor(scan, tmp_path, tiny, monkeypatch, is_lasting):
    """transformers takes a path that it can't stat for base64, and raises ValueError."""
    rows, calls = [chat("<image>", images=[write_image(tmp_path, "64x64.png")])], []
    monkeypatch.setattr(faults, "PAUSES", ())

    def fails(call, path):
        if call == "stat" and path.endswith(".png") and sys._getframe(3).f_code.co_name == "isfile":
            calls.append(path)
        return errno.EIO if calls and path.endswith(".png") and (is_lasting or calls == [path]) else None

    break_storage(monkeypatch.setattr, fails)
    result = scan(rows, "--engine", "processor", model=tiny("qwen3-vl"))
    assert calls and result.status == (2 if is_lasting else 0)


def in_a_process(preamble, *arguments):
    script = f"{preamble}\nfrom vllint.cli import main\nmain()"
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", script, "fix", "data.jsonl", "--in-place", "--quarantine", "bad.jsonl", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": paths})


@pytest.fixture
def many_images(here):
    for index in range(400):
        Image.new("RGB", (64, 64)).save(here / f"{index}.png")
    return write_jsonl(here / "data.jsonl", [chat("<image>", images=[f"{index}.png"]) for index in range(400)])


@pytest.mark.slow
@pytest.mark.parametrize(("when", "status"), [("next(calls) % 50 == 7", 0), ("'/399.' in path", 2)])
def test_in_workers(many_images, here, when, status):
    before = many_images.read_bytes()
    preamble = (
        "import itertools, support.faults, vllint.core.retries\n"
        "calls, vllint.core.retries.PAUSES = itertools.count(), (0, 0)\n"
        f"support.faults.break_storage(setattr, lambda _, path: path.endswith('.png') and {when} and {errno.ESTALE})"
    )
    result = in_a_process(preamble, "-j2")
    assert result.returncode == status and ("399.png: Stale" in result.stderr) == bool(status)
    assert many_images.read_bytes() == before and not (here / "bad.jsonl").exists()


@pytest.mark.slow
def test_fewer_file_handles_than_threads(many_images, here):
    preamble = (
        "import os, resource, time, vllint.core.retries\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))\n"
        "vllint.core.retries.PAUSES, pread = (), os.pread\n"
        "os.pread = lambda *arguments: time.sleep(0.001) or pread(*arguments)"
    )
    assert in_a_process(preamble, "-j1").returncode == 0 and not (here / "bad.jsonl").exists()
