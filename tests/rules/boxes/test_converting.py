"""fix --boxes-from."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from support.boxes import LARGE, SMALL, grounded, in_pixels, in_thousand
from support.media import exif, write_image
from support.processors import load
from support.rows import chat, read_jsonl, write_jsonl

WIDE, TALL = "500x250.png", "200x400.png"
FROM_PIXELS = "--boxes-from", "pixels"

pytestmark = pytest.mark.usefixtures("pictures")


@pytest.fixture
def pictures(here):
    write_image(here, WIDE)
    write_image(here, TALL)


def boxed(box, *images, **columns):
    images = images or (WIDE,)
    return chat("<image>" * len(images) + "Where?", json.dumps({"bbox_2d": box}), images=list(images), **columns)


def box_of(row):
    return json.loads(row["messages"][-1]["content"])["bbox_2d"]


def test_nothing_is_left_in_the_old_frame_without_a_word(fix):
    def answered(text, **columns):
        return chat("<image>Where?", text, images=[WIDE], **columns)

    forms = '<point x="{}" y="{}">a</point>', "point_2d: [{}, {}]"
    twice = answered('{"bbox_2d": [50, 50, 100, 200]} It is at [50, 50, 100, 200].')
    others = [twice, answered('{"bbox": {"x1": 50, "y1": 50}}'), answered("There.", bbox=[50, 50, 100, 200])]
    rows, result = fix([*(answered(form.format(50, 50)) for form in forms), *others], *FROM_PIXELS)
    assert rows == [*(answered(form.format(100, 200)) for form in forms), *others]
    assert [one["row"] for one in result.findings if one["rule"] == "box-frame"] == [2]
    assert "data.jsonl:4" in result.err and "data.jsonl:5" in result.err


def test_only_the_digits_change(vllint, here):
    line = (
        r'{ "id":12, "images":["500x250.png"],"messages":[{"role":"user","content":"<image>In 2019, caf\u00e9 '
        r'<box>(%s,%s),(%s,%s)<\/box>?"},'
        r'{"role":"assistant","content":"[1, 2, 3, 4] ü {\"point_2d\":[ %s ,%s ],\"n\":100}"}],'
        r' "bbox": [50, 50, 100, 100], "score": 1.50}'
    )
    Path("data.jsonl").write_bytes((line % (50, 50, 100.4, 250, 33.3, 0.1) + "\r\n").encode())
    result = vllint("fix", "data.jsonl", "-m", "qwen3-vl", *FROM_PIXELS, "-o", "out.jsonl")
    assert Path("out.jsonl").read_bytes() == (line % (100, 200, 201, 1000, 67, 0) + "\r\n").encode()
    assert result.status == 0 and "Fixed 1 row" in result.out and "follow no known key" in result.err


@pytest.mark.parametrize(
    ("model", "flags", "box", "expected"),
    [
        ("qwen3-vl", "unit", [0.1, 0.2, 0.5556, 1], [100, 200, 556, 1000]),
        ("qwen3-vl", "resized", [0, 126, 252, 252], [0, 500, 500, 1000]),  # 504x252
        ("qwen3-vl", "resized:50000", [0, 70, 154, 140], [0, 500, 500, 1000]),  # 308x140
        ("qwen3-vl", "resized --max-pixels 100000", [0, 98, 210, 196], [0, 500, 500, 1000]),  # 420x196
        ("qwen2.5-vl", "1000", [0, 500, 500, 1000], [0, 126, 252, 252]),
        ("qwen2.5-vl", "resized --max-pixels 50000", [0, 126, 252, 252], [0, 70, 154, 140]),
    ],
)
def test_each_frame(fix, model, flags, box, expected):
    (row,), result = fix([boxed(box)], "--boxes-from", *flags.split(), model=model)
    assert box_of(row) == expected and result.findings == []


def painted(orientation):
    """A white mark at 100..300 by 50..150 of the upright picture."""
    upright = Image.new("RGB", (900, 500))
    upright.paste("white", (100, 50, 300, 150))
    upright.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the turn that undoes it
    upright.info["exif"] = upright.getexif().tobytes()
    ImageOps.exif_transpose(upright).save(name := f"{orientation}.jpg", exif=exif(orientation))
    return name


def mark_in(grey):
    ys, xs = np.nonzero(grey > (float(grey.max()) + float(grey.min())) / 2)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_a_trainer_that_ignores_exif_gets_turned_boxes(fix):
    names = [painted(orientation) for orientation in range(1, 9)]
    given = [boxed([100, 50, 300, 150], name) for name in names]
    assert [box_of(row) for row in fix(given, *FROM_PIXELS)[0]] == [[111, 100, 333, 300]] * 8
    for name, row in zip(names, fix(given, *FROM_PIXELS, "--trainer", "llamafactory")[0], strict=True):
        as_stored = np.asarray(Image.open(name).convert("L").resize((1000, 1000)))
        assert box_of(row) == pytest.approx(mark_in(as_stored), abs=2)


@pytest.mark.parametrize("orientation", [1, 6])
def test_the_box_is_on_the_mark_in_the_real_processors_pixels(fix, tiny, orientation):
    name, folder, limits = painted(orientation), tiny("qwen2.5-vl"), {"shortest_edge": 3136, "longest_edge": 120_000}
    flags = *FROM_PIXELS, "--min-pixels", 3136, "--max-pixels", 120_000
    (row,), _ = fix([boxed([100, 50, 300, 150], name)], *flags, model=folder)
    output = load(folder).image_processor(images=[name], return_tensors="np", size=limits)
    _, rows, columns = output["image_grid_thw"][0]
    patches = output["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, 14, 14)[:, :, :, :, 0, 0]
    assert box_of(row) == pytest.approx(mark_in(patches.transpose(0, 2, 4, 1, 3, 5).reshape(rows * 14, -1)), abs=1)


def test_all_that_the_model_learns_is_converted(fix):
    old, new = '{"bbox_2d": [50, 50, 100, 100]}', '{"bbox_2d": [100, 200, 200, 400]}'
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "zoom", "arguments": json.loads(old)}}]}
    later = [*chat("<image>Where?", old)["messages"], *chat("<image>What?")["messages"]]
    rows = [
        boxed([50, 50, 100, 100], rejected_response=old), boxed([50, 50, 100, 100], WIDE, WIDE),
        {"prompt": "<image>Where?", "images": [WIDE], "solution": f"<answer>{old}</answer>"},
        {"messages": [{"role": "user", "content": "<image>Look."}, call], "images": [WIDE]},
        {"messages": later, "images": [WIDE, TALL]}, [boxed([50, 50, 100, 100])] * 2,
        {"question": "Where?", "answer": old, "image": WIDE},
    ]  # fmt: skip
    written, result = fix(rows, *FROM_PIXELS)
    assert json.dumps(written) == json.dumps(rows).replace(old[11:-1], new[11:-1]) and "box-frame" not in result.rules


def test_a_path_is_repaired_first(fix):
    (row,), _ = fix([boxed([50, 50, 100, 100], WIDE.upper())], *FROM_PIXELS)
    assert row == boxed([100, 200, 200, 400])


def test_rows_that_are_declined(fix, here):
    declined = {
        "any of 2 pictures": boxed([1, 2, 30, 40], WIDE, TALL),
        "no picture": chat("Where?", '{"bbox_2d": [1, 2, 30, 40]}'),
        "3 numbers": boxed([1, 2, 30]),
        "gone.png": boxed([1, 2, 30, 40], "gone.png"),
        "outside the pixels": boxed([1, 2, 3000, 40]),
        "is in 0 to 1": boxed([0.1, 0.2, 0.3, 0.4]),
    }
    own = chat("<image>", "<bbox>", images=[WIDE], objects={"bbox": [[1, 2, 30, 40]]})
    rows = [*declined.values(), own, boxed([50, 50, 100, 100])]
    written, result = fix(rows, *FROM_PIXELS)
    assert written == [*rows[:-1], boxed([100, 200, 200, 400])] and "converts itself" in result.err
    messages = [one["message"] for one in result.findings if one["rule"] == "box-frame"]
    assert all(words in message for words, message in zip(declined, messages, strict=True))
    assert fix(rows, *FROM_PIXELS, "--quarantine", "q.jsonl")[0] == written[-2:]
    assert read_jsonl(here / "q.jsonl") == rows[:-2]


@pytest.mark.parametrize(
    ("model", "sizes", "frame", "name"),
    [
        ("qwen3-vl", SMALL, in_pixels, "pixels"),
        ("qwen3-vl", LARGE, in_pixels, "pixels"),
        ("qwen2.5-vl", SMALL, in_thousand, "1000"),
        ("qwen2.5-vl", LARGE, in_thousand, "1000"),
    ],
)
def test_converting_twice_is_refused(fix, scan, vllint, here, model, sizes, frame, name):
    assert fix(grounded(here, sizes, frame, 60), "--boxes-from", name, model=model)[1].findings == []
    assert scan(here / "fixed.jsonl", model=model).findings == []
    again = vllint("fix", "fixed.jsonl", "-m", model, "--boxes-from", name, "-o", "twice.jsonl")
    assert again.status == 2 and "already fit" in again.err and not Path("twice.jsonl").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-m qwen3-vl --boxes-from pixels --in-place", "not --in-place"),
        ("-m qwen3-vl --boxes-from 1000 -o out.jsonl", "already"),
        ("-m qwen3-vl --boxes-from inches -o out.jsonl", "takes pixels"),
        ("-m qwen3-vl --boxes-from resized:9-3 -o out.jsonl", "lower limit"),
        ("-m qwen3-vl --boxes-from pixels -o data.jsonl", "is an input"),
        ("-m qwen3-vl --boxes-from resized -o out.jsonl --config limit.toml", "name the old ones"),
        ("-m qwen3-vl -o out.jsonl --config always.toml", "only be given on the command line"),
        ("--boxes-from pixels -o out.jsonl", "needs --model"),
    ],
)
def test_refusals(vllint, here, flags, words):
    before = write_jsonl(here / "data.jsonl", [boxed([50, 50, 100, 100])]).read_bytes()
    Path("limit.toml").write_text("max-pixels = 90000")
    Path("always.toml").write_text('boxes-from = "pixels"')
    result = vllint("fix", "data.jsonl", *flags.split())
    assert result.status == 2 and words in result.err
    assert not Path("out.jsonl").exists() and Path("data.jsonl").read_bytes() == before


def test_a_table_and_a_diff(vllint, here):
    row = boxed([50, 50, 100, 100], {"bytes": Path(WIDE).read_bytes(), "path": None})
    pq.write_table(pa.Table.from_pylist([row]), "data.parquet")
    vllint("fix", "data.parquet", "-m", "qwen3-vl", *FROM_PIXELS, "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == [boxed([100, 200, 200, 400], *row["images"])]
    write_jsonl(here / "data.jsonl", [boxed([50, 50, 100, 100])])
    diff = vllint("fix", "data.jsonl", "-m", "qwen3-vl", *FROM_PIXELS, "--diff").out
    assert re.search(r"(?m)^\+.*\[100, 200, 200, 400\]", diff)
