"""Blank pictures, rows that are too long, and pictures that only look the same."""

import io
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

import vllint as library
from support.media import exif, image_bytes, write_image
from support.rows import chat, write_jsonl
from vllint.media import blankness, pixels
from vllint.media.kinds.base import HEAD, MediaFile, MediaInfo

SIMILAR = "--select", "duplicate-row", "--similar"


def showing(*pictures):
    return [chat("<image>What is it?", images=[picture]) for picture in pictures]


def saved(picture, name, **options):
    picture.save(name, **options)
    return name


def page(words, size=(420, 300)):
    picture = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    draw.rectangle((10, 10, 400, 50), "navy")
    for line, label in enumerate(("Name of the client", "Date of the order", "Place of delivery", f"Total {words}")):
        draw.text((20, 70 + 50 * line), label, "black", font)
    return picture


def scene(seed):
    return Image.frombytes("RGB", (12, 9), random.Random(seed).randbytes(324)).resize((320, 240))


def matches(result):
    return [(one["row"], one["related"][0]["row"]) for one in result.findings]


def test_blank_pictures(scan, here):
    white, speck = Image.new("RGB", (600, 400), "white"), Image.new("RGB", (600, 400), "white")
    ImageDraw.Draw(speck).text((570, 380), "a", "grey")
    noise = Image.frombytes("L", (64, 64), bytes(random.Random(0).choices(range(5), k=4096)))
    hidden, drawn = scene(0).convert("RGBA"), Image.new("RGBA", (64, 64))
    hidden.putalpha(0)
    drawn.putpixel((9, 9), (0, 0, 0, 255))
    blank = [
        saved(white, "a.png"), saved(white, "a.jpg", quality=100, subsampling=0, icc_profile=bytes(60_000)),
        saved(white, "a.webp"), saved(white.convert("P"), "b.png"), saved(noise, "c.png"), saved(hidden, "d.png"),
        saved(white, "e.png", compress_level=0),
    ]  # fmt: skip
    deep = Image.linear_gradient("L").convert("I").point(lambda value: value * 200 + 300).convert("I;16")
    others = [saved(speck, "f.png"), saved(speck, "f.jpg"), saved(drawn, "g.png"), saved(deep, "h.png")]
    result = scan(showing(*blank, *others, write_image(here, "64x64.jpg")), "--select", "blank-image")
    assert [one["row"] for one in result.findings] == list(range(len(blank))) and not result.unchecked
    assert "#ffffff" in result.findings[0]["message"] and "transparent" in result.findings[5]["message"]


@settings(max_examples=60)
@given(st.sampled_from(["L", "LA", "RGB", "RGBA"]), st.lists(st.integers(0, 247), min_size=4, max_size=4), st.randoms())
def test_no_blank_png_is_passed_over_undecoded(mode, colour, chance):
    noise = random.Random(chance.random())
    lows = [247 if band == "A" else low for band, low in zip(mode, colour, strict=False)]
    bands = [Image.frombytes("L", (40, 40), bytes(noise.choices(range(low, low + 9), k=1600))) for low in lows]
    Image.merge(mode, bands).save(file := io.BytesIO(), "PNG", optimize=chance.random() < 0.5)
    data = file.getvalue()
    assert may_be_blank(data) or not blankness.only_colour(data, pixels.reduced(data, None))


def may_be_blank(data):
    file = MediaFile(data[:HEAD], len(data), lambda length, at: data[at : at + length])
    return blankness.may_be_blank(
        file, MediaInfo(*Image.open(io.BytesIO(data)).size, Image.open(io.BytesIO(data)).format)
    )


def test_most_pictures_need_no_decoding():
    page("12").save(file := io.BytesIO(), "PNG")
    assert not any(map(may_be_blank, (file.getvalue(), image_bytes(200, 200), image_bytes(200, 200, "JPEG"))))


def test_length_outliers(scan, here):
    small, large = write_image(here, "256x256.png"), write_image(here, "1600x1600.jpg")
    rows = [chat(f"<image>Number {number}?", "word " * (10 + number), images=[small]) for number in range(60)]
    odd = [chat("<image>What?", images=[large]), chat("Go on.", "word " * 4000), chat("Go on.", "word " * 300)]

    def found(rows, *flags):
        return [one["row"] for one in scan(rows, "--select", "length-outlier", *flags).findings]

    assert found(rows + odd) == [60, 61] and found(rows) == []
    assert found(rows + odd, "--max-pixels", 300_000) == [61] and found(rows + odd, "--max-length", 512) == []
    assert found(rows + odd[1:2] * 20) == []  # they are not rare


def test_an_outlier_is_counted_by_the_tokenizer(scan, vllint, here, tiny):
    rows = [chat(f"Number {number}?", "the cat " * 20) for number in range(30)] + [chat("Go on.", "the cat " * 3000)]
    (finding,) = scan(rows, "--select", "length-outlier", model=tiny("qwen3-vl")).findings
    assert finding["actual"] == vllint("count", "data.jsonl", "-m", tiny("qwen3-vl")).lines[30]["length"]


def test_resized_and_encoded_copies(scan, here):
    picture = scene(1)
    copies = [
        saved(picture.resize((160, 120), Image.Resampling.LANCZOS), "half.png"), saved(picture, "low.jpg", quality=40),
        saved(picture.resize((224, 224)), "square.webp"), saved(picture.resize((200, 150), 0), "nearest.png"),
        saved(picture.transpose(Image.Transpose.ROTATE_90), "turned.jpg", exif=exif(6)),
    ]  # fmt: skip
    marked, red, green, blue = picture.copy(), *picture.split()
    ImageDraw.Draw(marked).text((150, 110), "SOLD", "white")
    others = [saved(marked, "marked.png"), saved(scene(2), "other.png"), saved(picture.convert("L"), "grey.png")]
    rows = showing(
        saved(picture, "first.png"), *copies, *others, saved(Image.merge("RGB", (blue, green, red)), "b.png")
    )
    rows.append(chat("<image>Where is it?", images=[copies[0]]))
    assert scan(rows, "--select", "duplicate-row").findings == []
    result = scan(rows, *SIMILAR)
    assert matches(result) == [(row, 0) for row in range(1, 6)] and "look the same" in result.findings[0]["message"]


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"progressive": True}),
        ("RGB", {"subsampling": 0, "restart_marker_rows": 1}),
        ("RGB", {"comment": b"\x08\x00\xf0\x01\x40"}),  # as the frame states its size
        ("CMYK", {}),
        ("L", {}),
    ],
)
def test_half_a_jpeg_hashes_as_the_whole_does(mode, options):
    scene(5).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    half = pixels.upper_half(file.getvalue(), MediaInfo(320, 240, "JPEG"))
    whole = pixels.reduced(file.getvalue(), None)
    assert half.is_upper_half and (pixels.look_of(half) ^ pixels.look_of(whole)).bit_count() <= 4


def test_pictures_that_differ_only_below_the_middle(scan, here):
    names = []
    for seed in range(12):
        picture = Image.new("RGB", (320, 240), "white")
        picture.paste(scene(seed), (0, 140))
        names.append(saved(picture, f"{seed}.jpg"))
    copies = [saved(Image.open(f"{seed}.jpg").resize((240, 180)), f"{seed}.png") for seed in (2, 9)]
    upside_down = saved(Image.open("5.jpg").rotate(180), "turned.jpg", exif=exif(3))
    assert matches(scan(showing(*names, *copies, upside_down), *SIMILAR)) == [(12, 2), (13, 9), (14, 5)]


def test_copies_of_symmetric_pictures(scan, here):
    names = []
    for radius in (40, 60, 80, 100):
        picture = Image.new("RGB", (320, 240), "white")
        ImageDraw.Draw(picture).ellipse((160 - radius, 120 - radius, 159 + radius, 119 + radius), "teal")
        names += saved(picture, f"{radius}.png"), saved(picture.resize((200, 150)), f"{radius}.jpg")
    assert matches(scan(showing(*names), *SIMILAR)) == [(1, 0), (3, 2), (5, 4), (7, 6)]


@pytest.mark.slow
def test_pages_of_one_layout_are_no_copies(scan, here):
    names = [saved(page(f"{4000 + number} EUR"), f"{number}.png") for number in range(30)]
    copies = [saved(Image.open(f"{number}.png").resize((315, 225)), f"{number}.jpg") for number in (3, 8, 20)]
    assert matches(scan(showing(*names, *copies), *SIMILAR)) == [(30, 3), (31, 8), (32, 20)]
    write_jsonl(here / "eval.jsonl", showing(*copies))
    leaks = scan(showing(*names[4:]), "--eval", "eval.jsonl", "--similar")
    assert matches(leaks) == [(4, 1), (16, 2)] and "looks the same" in leaks.findings[0]["message"]


@pytest.mark.slow
def test_copies_that_have_no_file(here):
    data = Path(saved(scene(3), "a.jpg")).read_bytes()
    rows = showing({"bytes": data}, scene(4), scene(3).resize((200, 150)), saved(scene(3), "a.png"))
    for given_rows in (rows, iter(rows)):
        found = library.scan(given_rows, select="duplicate-row", similar=True).findings
        assert [(one.row, one.related[0]["row"]) for one in found] == [(2, 0), (3, 0)]


def test_damaged_pixels_count_as_not_checked(scan, here):
    data = bytearray(image_bytes(64, 64))
    data[60:90] = bytes(30)
    Path("bad.png").write_bytes(data)
    result = scan(showing("bad.png", "bad.png"), "--select", "quality", "--similar")
    assert {"duplicate-row", "blank-image"} <= set(result.unchecked)
    assert "does nothing" in scan(showing("bad.png"), "--similar").err
