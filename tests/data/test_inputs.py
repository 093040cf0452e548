"""Folders, globs, streams, damaged files and limits."""

import gzip
import json
import os
import subprocess
import sys

import datasets
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.containers import CONTAINERS
from support.rows import by_hand, chat, read_jsonl, write_jsonl
from vllint.data.containers import compression as packing

CLEAN, DRIFTED = (by_hand(pads, grids=[[1, 4, 4]], id=f"r{pads}") for pads in (4, 5))
OTHER_FILES = {
    "package.json": '{\n "name": "site",\n "image": "ubuntu"\n}',
    "tsconfig.json": '{\n  // options\n  "paths": ["a//b",],\n}',
    "locale.json": '{"messages": {"hello": "Hallo"}, "text": "x"}',
    "list.json": "[]",
    "metrics.jsonl": '{"step": 1}\n{"step": 2}\n',
    "prices.csv": "item,price\na,1\n",
}


def test_a_folder_and_a_glob(vllint, here):
    (here / "data/deep/.cache").mkdir(parents=True)
    for name, text in (OTHER_FILES | {"notes.txt": "Hello", "a.png": "", "deep/.cache/x.jsonl": "{"}).items():
        (here / "data" / name).write_text(text)
    for name in ("a.jsonl", "deep/b.JSONL", "deep/c.txt"):
        write_jsonl(here / "data" / name, [DRIFTED])
    (here / "data/deep/loop").symlink_to("..")
    result = vllint("scan", "data", "data/a.jsonl", "--format", "json")
    assert [one["path"] for one in result.findings] == ["data/a.jsonl", "data/deep/b.JSONL", "data/deep/c.txt"]
    assert "passed over 8 files" in result.err
    assert vllint("scan", "data/*/b.*", "--format", "json").json["summary"]["rows"] == 1
    assert vllint("fix", "data", "-o", "out").status == 0
    assert read_jsonl(here / "out/deep/b.JSONL") == [CLEAN | {"id": "r5"}]


def test_a_folder_without_datasets_never_passes(vllint, here):
    (here / "package.json").write_text(OTHER_FILES["package.json"])
    assert vllint("scan", ".").status == 2


@pytest.mark.parametrize("name", OTHER_FILES)
@pytest.mark.parametrize("command", ["scan", "fix --in-place"])
def test_skip_non_datasets(vllint, here, command, name):
    (here / name).write_text(OTHER_FILES[name])
    assert vllint(*command.split(), name, "--skip-non-datasets").status == 0


@pytest.mark.parametrize(
    "text", ["", '{"messages": [{"role": ', "{not json", '{"messages": [{"role": "user"}]}', '{"input_ids": []}']
)
def test_a_broken_dataset_is_not_skipped(vllint, here, text):
    (here / "data.json").write_text(text)
    assert vllint("scan", "data.json", "--skip-non-datasets").status == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["data.jsonl.gz", "data.parquet"])
@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_pipe(here, name, path):
    write, read = CONTAINERS[name]
    write([DRIFTED], here / name)
    command = [sys.executable, "-m", "vllint", "fix", path, "-o", "out"]
    assert subprocess.run(command, input=(here / name).read_bytes(), capture_output=True).returncode == 0
    write([CLEAN | {"id": "r5"}], here / name)
    assert read(here / "out") == read(here / name)


@pytest.mark.parametrize(
    ("content", "words"), [(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"), (b"\x80\x04\x95", "pickle")]
)
def test_files_that_are_named_for_what_they_are(vllint, here, content, words):
    (here / "data.parquet").write_bytes(content)
    result = vllint("scan", "data.parquet", "--skip-non-datasets")
    assert result.status == 2 and words in result.err


@pytest.mark.parametrize("name", [name for name in CONTAINERS if "." in name and not name.endswith("sv")])
def test_a_file_cut_short_never_passes_and_is_not_quarantined_away(vllint, here, name):
    CONTAINERS[name][0]([CLEAN | {"id": os.urandom(40).hex()} for _ in range(301)], here / name)
    cut = (here / name).read_bytes()[: (here / name).stat().st_size // 2]
    (here / name).write_bytes(cut)
    assert vllint("scan", name).status in (1, 2)
    if name != "data.jsonl":
        assert vllint("fix", name, "--in-place", "--quarantine", "aside").status == 2
        assert (here / name).read_bytes() == cut


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_row_past_the_limit_is_invalid_and_the_scan_goes_on(scan, here, name):
    CONTAINERS[name][0](
        [CLEAN | {"note": ""}, CLEAN | {"id": "big", "note": "x" * 6000}, DRIFTED | {"note": ""}], here / name
    )
    assert [(one["row"], one["rule"]) for one in scan(here / name, "--max-row-bytes", 5000).findings] == [
        (1, "invalid-row"),
        (2, "token-drift"),
    ]


@pytest.mark.parametrize("depth", [300, 990, 1020, 50_000])
def test_deep_nesting(vllint, scan, here, depth):
    deep = "[" * depth + "]" * depth
    rows = [
        json.dumps(row)[:-1] + f', "{key}": [{{"a": {deep}}}]}}' for row, key in ((DRIFTED, "x"), (chat("Hi"), "tools"))
    ]
    data = write_jsonl(here / "data.jsonl", [*rows, DRIFTED])
    assert scan(data, "--max-length", 99).findings[-1]["row"] == 2
    assert vllint("fix", data, "--in-place", "--max-length", 99).status in (0, 1)
    assert json.loads(data.read_text().splitlines()[2]) == CLEAN | {"id": "r5"}


def test_a_compression_bomb_is_given_up_on(scan, here, monkeypatch):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 10**6)
    monkeypatch.setattr(packing, "MAX_UNPACKED_RATIO", 10)
    (here / "data.gz").write_bytes(gzip.compress(json.dumps(CLEAN).encode() + b"\n" * 10**7))
    (finding,) = scan(here / "data.gz").findings
    assert finding["rule"] == "invalid-row" and "times its size" in finding["message"]


ODD_FILES = {
    "utf-16": lambda text: text.encode("utf-16"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "joined": lambda text: text.encode("utf-8-sig") * 2,
    "nan": lambda text: text.replace("1.5", "NaN").encode() * 2,
    "indented": lambda text: text.replace(", ", ",\n ").encode(),
    "array with a bom": lambda text: f"[{text}]".encode("utf-8-sig"),
    "wrapped": lambda text: f'{{"data": [{text}]}}'.encode(),
}
if int(pa.__version__.split(".")[0]) < 27:  # loads NaN, so it is no judge of what a trainer installed today does
    del ODD_FILES["nan"]


@pytest.mark.parametrize("form", ODD_FILES)
def test_file_encoding_is_what_datasets_chokes_on(scan, here, form):
    (here / "data.json").write_bytes(ODD_FILES[form](json.dumps(chat("Hi", score=1.5)) + "\n"))
    try:
        loads = "messages" in datasets.Dataset.from_json("data.json", cache_dir="cache").column_names
    except Exception:
        loads = False
    flags = ["--trainer", "llamafactory"] if datasets.__version__.startswith("4.") else []  # it pins datasets 4
    assert scan(here / "data.json", *flags).rules == ([] if loads else ["file-encoding"])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CONTAINERS if "." in name])
@settings(max_examples=40)
@given(data=st.data())
def test_damaged_files_get_an_answer(vllint, here, name, data):
    CONTAINERS[name][0]([CLEAN, DRIFTED, CLEAN | {"id": "c"}], here / name)
    content = bytearray((here / name).read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, min(len(content), 3000) - 1))
        content[at : at + data.draw(st.sampled_from([1, 1, 0, 5]))] = data.draw(
            st.sampled_from([b"\0", b"\xff", b'"', b"\n", b"[", b",", b"9"])
        )
    (here / name).write_bytes(content)
    result = vllint("fix", name, "-o", "out", "--unsafe")
    assert result.status in (0, 1) or (result.status == 2 and "error: " in result.err)
