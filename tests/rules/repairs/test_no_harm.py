"""Faults under which a repair could lose or change a sound row."""

import errno
import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.containers import CONTAINERS, tar_bytes
from support.faults import break_storage
from support.media import write_image
from support.rows import chat, read_jsonl, write_jsonl


def pictured(folder, names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy(write_image(Path(), "32x32.png"), Path(folder, name))


def rows_of(names):
    return [chat("<image>What is it?", images=[f"images/{name}"]) for name in names]


NAMES = [f"{number}.png" for number in range(100)]


def test_another_picture_of_the_same_name_is_no_safe_repair(fix, here):
    pictured("images", NAMES[:7] + NAMES[8:])
    pictured("val/images", NAMES[7:8])
    written, result = fix(rows_of(NAMES))
    assert written == rows_of(NAMES) and [(one["row"], one["fix"]) for one in result.findings] == [(7, "unsafe")]
    assert fix(rows_of(NAMES), "--unsafe")[0][7]["images"] == ["val/images/7.png"]


@pytest.mark.parametrize(("moved", "is_safe"), [(3, True), (2, False)])
def test_a_new_root_is_safe_only_if_it_serves_nearly_all(fix, here, moved, is_safe):
    pictured("val/images", NAMES[:moved])
    written, _ = fix(rows_of(NAMES[:3]))
    assert written[0]["images"] == [f"{'val/' * is_safe}images/0.png"]


@pytest.mark.parametrize("second_quote", [None, 500])
def test_a_quote_that_never_closes_is_refused(vllint, here, second_quote):
    write_image(here, "32x32.png")
    lines = [f"""32x32.png,{'"' * (at in (9, second_quote))}Caption {at}""" for at in range(1000)]
    (here / "a.csv").write_text("\n".join(["image,caption", *lines, ""]))
    result = vllint("fix", "a.csv", "-m", "qwen3-vl", "-o", "b.csv", "--quarantine", "q.csv", "--max-quarantine", "10%")
    assert result.status == 2 and "quote" in result.err + result.out
    assert sorted(path.name for path in here.iterdir()) == ["32x32.png", "a.csv"]


def test_a_tars_other_members_keep_their_bytes(vllint, here):
    write_image(here, "32x32.png")
    rows = [chat("<image>Hi", images=[name]) for name in ("32x32.png", "32X32.PNG", "32x32.png")]
    data = bytearray(tar_bytes([(f"{at}.json", json.dumps(row).encode()) for at, row in enumerate(rows)]))
    data[100:108] = b"   644 \0"  # as old tars write a mode; tarfile would pad it with zeros
    data[148:156] = b"%06o\0 " % sum(data[:148] + b" " * 8 + data[156:512])
    (here / "a.tar").write_bytes(data)
    assert vllint("fix", "a.tar", "-m", "qwen3-vl", "-o", "b.tar").status == 0
    written = (here / "b.tar").read_bytes()
    assert written[:1024] == data[:1024] and written[2048:] == data[2048:]
    with tarfile.open("b.tar") as archive:
        assert json.load(archive.extractfile("1.json")) == rows[0]


@pytest.mark.parametrize("name", ["data.jsonl", "data.json"])
def test_ids_of_two_types_become_strings(vllint, here, name):
    write_image(here, "32x32.png")
    rows = [chat("<image>Hi", id=one, images=[image]) for one, image in ((20, "32X32.PNG"), ("21", "32x32.png"))]
    rows += [chat("<image>Hi", id=22, images=["32x32.png"], score=1)]
    CONTAINERS[name][0](rows, here / name)
    flags = ("-m", "qwen3-vl", "--trainer", "llamafactory", "--format", "json")
    assert ("mixed-schema", "safe") in [(one["rule"], one["fix"]) for one in vllint("scan", name, *flags).findings]
    result = vllint("fix", name, "--in-place", *flags)
    written = read_jsonl(here / name) if name.endswith("l") else json.loads((here / name).read_text())
    assert (result.status, result.findings) == (0, [])
    assert written == [row | {"id": str(row["id"]), "images": ["32x32.png"]} for row in rows]


def test_another_column_of_two_types_is_left(vllint, here):
    data = write_jsonl(here / "a.jsonl", [chat("Hi", reward=1), chat("Hi", reward="high")])
    before = data.read_bytes()
    assert vllint("fix", data, "--in-place", "-m", "qwen3-vl", "--trainer", "llamafactory").status == 1
    assert data.read_bytes() == before


IMAGES = {"sound": "32x32.png", "repairable": "32X32.PNG", "missing": "gone.png", "cut": "half-of-32x32.png"}


def ids_in(vllint, path):
    return [line["id"] for line in vllint("count", path, "-m", "qwen3-vl", "--no-media").lines]


@pytest.mark.slow
@settings(max_examples=120)
@given(
    name=st.sampled_from(sorted(CONTAINERS)),
    kinds=st.lists(st.sampled_from(sorted(IMAGES)), min_size=2, max_size=9),
    in_place=st.booleans(),
    fault=st.none()
    | st.tuples(st.sampled_from([errno.EIO, errno.ESTALE, errno.EMFILE]), st.integers(1, 30), st.booleans()),
)
def test_every_row_ends_in_the_output_or_the_quarantine_once(vllint, tmp_path_factory, name, kinds, in_place, fault):
    """Storage fails at one call, or from that call on. A run that ends with 2 must have left the input whole."""
    folder, calls = tmp_path_factory.mktemp("run"), Counter()
    for image in ("32x32.png", "half-of-32x32.png"):
        write_image(folder, image)
    rows = [chat("<image>What is it?", id=f"r{at}", images=[IMAGES[kind]]) for at, kind in enumerate(["sound", *kinds])]
    write, read = CONTAINERS[name]
    write(rows, source := folder / name)
    before, in_place = read(source), in_place and source.is_file()
    output, aside = source if in_place else folder / f"new-{name}", folder / f"aside-{name}{'.arrow' * source.is_dir()}"

    def fails(call, path):
        calls["all"] += (is_ours := path.startswith(str(folder)))
        return (
            fault[0]
            if fault and is_ours and (calls["all"] == fault[1] or (fault[2] and calls["all"] > fault[1]))
            else None
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.sleep", lambda _: None)
        break_storage(patch.setattr, fails)
        place = ["--in-place"] if in_place else ["-o", output]
        result = vllint("fix", source, "-m", "qwen3-vl", *place, "--quarantine", aside, "--max-quarantine", "100%")
    if result.status == 2:
        assert fault and fault[2] and read(source) == before, result.err
        return
    failing = [row["id"] for row in rows if row["images"][0] in (IMAGES["missing"], IMAGES["cut"])]
    assert result.status == 0 and (ids_in(vllint, aside) if failing else []) == failing
    assert ids_in(vllint, output) == [row["id"] for row in rows if row["id"] not in failing]
