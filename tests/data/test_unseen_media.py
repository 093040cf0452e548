"""Media in a member that vllint does not open are not checked. They are not absent."""

import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.containers import tar_bytes
from support.media import image_bytes
from support.rows import by_hand, chat

PNG = image_bytes(64, 64)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


MEMBERS = {
    **dict.fromkeys(("jpgs", "pngs", "videos", "pkl", "pth", "npz", "png.gz", "unheard"), pickle.dumps(Trap())),
    "npy": npy(np.zeros((8, 8, 3), np.uint8)),
    "image.npy": npy(np.zeros((8, 8, 3), np.uint8)),
    "pictures.npy": npy(np.array([Trap()])),
}
ROWS = {
    "markers": chat("<image><image>Compare them."),
    "parts": chat([{"type": "image"}, {"type": "video"}, {"type": "text", "text": "Hi"}]),
    "names": chat("<image>Hi", images=["first.jpg"]),
    "a named part": chat([{"type": "image", "image": "first.jpg"}, {"type": "text", "text": "Hi"}]),
    "frames": chat("<video>Hi", videos=[["1.jpg", "2.jpg"]]),
    "numbers": chat("<image>Hi", images=[0]),
    "no marker": chat("Hi"),
    "no turns": {"source": "web"},
    "tokens": {"input_ids": by_hand(4)["input_ids"]},
}


def shard(path, *samples):
    files = [(f"{key}.{name}", data) for key, sample in enumerate(samples) for name, data in sample.items()]
    path.write_bytes(
        tar_bytes([(name, one if type(one) is bytes else json.dumps(one).encode()) for name, one in files])
    )
    return path


def assert_left_alone(vllint, scan, path, *flags):
    result, before = scan(path, *flags), path.read_bytes()
    assert (result.status, result.errors) == (0, []) and "does not open" in result.unchecked["marker-count"]
    fixed = vllint(
        "fix", path, "-m", "qwen3-vl", "--in-place", "--unsafe", "--quarantine", path.parent / "q.tar", *flags
    )
    assert fixed.status == 0 and path.read_bytes() == before


@pytest.mark.parametrize("member", MEMBERS)
def test_any_member_may_hold_them(vllint, scan, tmp_path, member):
    assert_left_alone(vllint, scan, shard(tmp_path / "a.tar", {"json": ROWS["markers"], member: MEMBERS[member]}))


@pytest.mark.parametrize("form", ROWS)
def test_any_form_of_row_may_call_for_them(vllint, scan, tmp_path, form):
    assert_left_alone(vllint, scan, shard(tmp_path / "a.tar", {"json": ROWS[form], "jpgs": MEMBERS["jpgs"]}))


@pytest.mark.parametrize("trainer", ["hf", "llamafactory", "swift", "trl"])
def test_some_may_show_and_others_not(vllint, scan, tmp_path, trainer):
    path = shard(tmp_path / "a.tar", {"json": ROWS["markers"], "png": PNG, "pkl": MEMBERS["pkl"]})
    assert_left_alone(vllint, scan, path, "--trainer", trainer, "--ignore", "no-rows")


def test_a_caption_is_not_measured_as_if_it_had_no_picture(vllint, tmp_path):
    path = shard(tmp_path / "a.tar", {"txt": b"A cat.", "jpgs": MEMBERS["jpgs"]})
    (line,) = vllint("count", path, "-m", "qwen3-vl").lines
    assert [(item["kind"], item["tokens"]) for item in line["media"]] == [("image", None)]


def test_what_shows_is_still_checked(scan, tmp_path):
    hidden = {"jpgs": MEMBERS["jpgs"]}
    samples = [
        {"json": chat("<image>Hi", answer=""), **hidden},
        {"json": ROWS["markers"], "png": PNG[:40], **hidden},
        {"json": chat("Hi"), "png": PNG, **hidden},
        {"json": ROWS["markers"], "cls": b"3"},
    ]
    findings = scan(shard(tmp_path / "a.tar", *samples), "--ignore", "mixed-schema,file-encoding").findings
    assert [one["rule"] for one in findings] == ["empty-answer", "unreadable-media", "marker-count", "marker-count"]


def test_another_repair_writes_no_stand_in(vllint, scan, tmp_path):
    row = by_hand(5, grids=[[1, 4, 4]], images=["first.jpg"])
    path = shard(tmp_path / "a.tar", {"json": row, "jpgs": MEMBERS["jpgs"]})
    assert vllint("fix", path, "-m", "qwen3-vl", "--in-place").status == 0
    assert scan(path).findings == [] and b'"images": ["first.jpg"]' in path.read_bytes()


def test_markers_stay_beside_a_column_of_pickles(vllint, tmp_path):
    pq.write_table(pa.Table.from_pylist([ROWS["markers"] | {"blob": MEMBERS["jpgs"]}]), path := tmp_path / "a.parquet")
    before = path.read_bytes()
    assert "does not open" in vllint("fix", path, "-m", "qwen3-vl", "--in-place", "--unsafe").out
    assert path.read_bytes() == before
