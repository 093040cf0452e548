"""An export appears whole or not at all, replaces only an earlier one, and is the same from any number of workers."""

import errno
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vllint as library
from support.exports import CONFIG, IMAGE, ROWS, cached_rows, configure, content_of, write_project
from support.rows import chat, write_jsonl
from vllint.commands.export import saved
from vllint.measure.trainer import export_record as cache_record

BOTH = pytest.mark.parametrize("trainer", ["llamafactory", "swift"])


@pytest.fixture
def earlier(vllint, here):
    """What an export of 12 rows holds. The data then has 3."""
    write_project("llamafactory")
    assert vllint("export", *CONFIG, "-o", "cache").status == 0
    write_jsonl(Path("data/a.jsonl"), ROWS[:3])
    return content_of("cache")


def test_an_earlier_export_is_replaced_even_while_the_config_names_it(vllint, here, earlier):
    configure(tokenized_path="cache")
    Path("cache/train/cache-0123.arrow").touch()  # as `datasets` leaves it
    assert vllint("export", *CONFIG, "-o", "cache").status == 0
    assert len(cached_rows("cache/train")) == 3 and not list(here.glob(".*"))


@pytest.mark.parametrize("step", ["write_split", "write_splits", "fsync", "rename"])
def test_a_full_disk_leaves_the_earlier_one(vllint, here, earlier, monkeypatch, step):
    module = saved if step.startswith("write") else os
    real = getattr(module, step)

    def failing(*arguments):
        if step != "rename" or str(arguments[0]).endswith(".tmp"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    monkeypatch.setattr(module, step, failing)
    result = vllint("export", *CONFIG, "-o", "cache")
    assert result.status == 2 and "No space left" in result.err
    assert content_of("cache") == earlier and not list(here.glob(".*"))


def test_data_that_changes_meanwhile(vllint, earlier, monkeypatch):
    real = saved.write_splits
    monkeypatch.setattr(saved, "write_splits", lambda *given: write_jsonl(Path("data/a.jsonl"), ROWS) and real(*given))
    result = vllint("export", *CONFIG, "-o", "cache")
    assert result.status == 2 and "changed while" in result.err and content_of("cache") == earlier


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_while_it_writes(vllint, here, earlier, number):
    program = (
        "import os; from vllint import cli; from vllint.commands.export import saved;"
        f"saved.write_splits = lambda *_: os.kill(os.getpid(), {int(number)}); cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "export", *CONFIG, "-o", "cache"], capture_output=True)
    assert done.returncode in (-number, 128 + number) and content_of("cache") == earlier
    assert number == signal.SIGKILL or not list(here.glob(".*"))
    assert vllint("export", *CONFIG, "-o", "cache").status == 0


@pytest.mark.parametrize("output", [".", "data", "model", "train.yaml", "train.yaml/in", "-", "s3://a/b", "cache"])
def test_nothing_else_is_replaced(vllint, here, earlier, output):
    Path("cache/notes.txt").write_text("Mine.")
    before = content_of(here)
    result = vllint("export", *CONFIG, "-o", output)
    assert result.status == 2 and "--output" in result.err and content_of(here) == before


def test_a_cache_of_the_trainers_own_is_not_replaced(vllint, earlier):
    Path("cache", cache_record.FILE).unlink()
    assert "no export wrote" in vllint("export", *CONFIG, "-o", "cache").err


def test_a_link_is_written_through(vllint, earlier):
    Path("link").symlink_to("cache")
    assert vllint("export", *CONFIG, "-o", "link").status == 0
    assert Path("link").is_symlink() and len(cached_rows("cache/train")) == 3


@BOTH
def test_the_api_gives_what_the_command_prints_and_datasets_opens_it(vllint, here, trainer):
    import datasets

    write_project(trainer)
    result = library.export(train_config="train.yaml", output="cache")
    assert vllint("export", *CONFIG, "-o", "cache").out == f"{result}\n"
    assert result.rows == {"train": 12}
    if trainer != "swift" or hasattr(datasets.features, "Json"):  # which ms-swift's own cache needs too
        assert len(datasets.load_from_disk("cache/train")) == 12


def test_settings_from_outside_the_config_are_named(vllint, here, monkeypatch):
    write_project("swift")
    assert "must use" not in vllint("export", *CONFIG, "-o", "cache").out
    monkeypatch.setenv("MAX_PIXELS", "9000")
    out = vllint("export", *CONFIG, "-o", "cache", "--media-root", "data").out
    assert "--max-pixels 9000 (MAX_PIXELS), --media-root data (ROOT_IMAGE_DIR)" in out


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["llamafactory", "swift", "hf"])
def test_two_workers_write_what_one_does(vllint, here, trainer):
    chance = random.Random(0)
    rows = [chat("<image>", chance.randbytes(chance.randint(9, 200)).hex(), images=[IMAGE]) for _ in range(300)]
    write_project(trainer, rows, **{"packing": True, "val_size": 0.1} if trainer == "llamafactory" else {})
    arguments = ["export", *(("data/a.jsonl", "--model", "model") if trainer == "hf" else CONFIG)]
    assert vllint(*arguments, "-o", "alone", "-j1").status == 0
    subprocess.run([sys.executable, "-m", "vllint", *arguments, "-o", "pooled", "-j2"], check=True, capture_output=True)
    assert content_of("pooled") == content_of("alone")
