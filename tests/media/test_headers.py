"""The header readers against Pillow and the processor's own decoder."""

import base64
import io
import os
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from support.media import exif, image_bytes, write_video
from vllint.core.findings import Failure
from vllint.core.settings import Settings
from vllint.media.kinds.base import MediaInfo
from vllint.media.library import MediaLibrary


def probe(value, kind="image", decode=False):
    return MediaLibrary(("",), "", Settings(decode=decode)).probe(kind, value)


def late_exif():
    data = image_bytes(90, 60, exif=exif(6))
    start = data.index(b"eXIf") - 4
    stop = start + int.from_bytes(data[start : start + 4]) + 12
    return data[:start] + data[stop:-12] + data[start:stop] + data[-12:]


IMAGES = {
    **{form: image_bytes(90, 60, form) for form in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")},
    **({"AVIF": image_bytes(90, 60, "AVIF")} if ".avif" in Image.registered_extensions() else {}),
    **{
        f"{form} turned {turn}": image_bytes(90, 60, form, exif=exif(turn))
        for form in ("JPEG", "PNG", "WEBP", "TIFF")
        for turn in (1, 3, 5, 6, 8)
    },
    "progressive": image_bytes(90, 60, "JPEG", progressive=True),
    "cmyk": image_bytes(90, 60, "JPEG", "CMYK"),
    "large profile": image_bytes(90, 60, "JPEG", icc_profile=b"\xff\xd9" * 90_000, exif=exif(6)),
    "fill bytes": image_bytes(90, 60, "JPEG").replace(b"\xff\xc0", b"\xff\xff\xff\xc0", 1),
    "palette": image_bytes(90, 60, "PNG", "P"),
    "late exif": late_exif(),
}


@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.parametrize("trailer", [b"", b"\0\0harmless trailing bytes"])
def test_sizes_equal_pillows(name, trailer):
    assert probe(IMAGES[name] + trailer)[:2] == ImageOps.exif_transpose(Image.open(io.BytesIO(IMAGES[name]))).size


@pytest.mark.slow
@pytest.mark.parametrize("name", ["JPEG", "progressive", "PNG", "WEBP", "large profile"])
def test_a_cut_is_found_wherever_the_decoder_fails(tmp_path, name):
    from transformers.image_utils import load_image_as_tensor

    data, path = IMAGES[name], tmp_path / "cut"
    for length in {*range(1, len(data), len(data) // 40), *range(len(data) - 24, len(data) + 1)}:
        path.write_bytes(data[:length])
        try:
            loads = load_image_as_tensor(str(path)) is not None
        except (RuntimeError, ValueError):
            loads = False
        assert isinstance(probe(str(path)), MediaInfo) == loads, length


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.webm", "clip.avi"])
def test_a_cut_video(tmp_path, name):
    write_video(tmp_path / name, 30, **({"movflags": "faststart"} if name == "clip.mp4" else {}))
    data = (tmp_path / name).read_bytes()
    assert probe(data, "video").frames == probe(data + b"\0" * 5 + b"trailer", "video").frames == 30
    for share in (0.1, 0.5, 0.9):
        assert probe(data[: int(len(data) * share)], "video").cause == "unreadable"


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
@pytest.mark.parametrize("angle", [0, 90, 180, -90])
@pytest.mark.slow  # which also keeps it from the run at the floors, where PyAV writes no rotation
def test_rotation_equals_the_decoded_frames(tmp_path, name, angle):
    import av

    write_video(tmp_path / name, 4, width=96, rotation=angle)
    with av.open(str(tmp_path / name)) as container:
        turned = next(container.decode(video=0)).rotation % 180 != 0
    assert turned == (angle % 180 != 0)
    assert probe(str(tmp_path / name), "video")[:2] == ((64, 96) if turned else (96, 64))


def test_a_title_that_is_not_utf8(tmp_path):
    write_video(tmp_path / "clip.mkv", 4)
    data = (tmp_path / "clip.mkv").read_bytes()
    assert b"Lavf" in data
    assert probe(data.replace(b"Lavf", b"Caf\xe9"), "video") == probe(data, "video")


def test_damage_in_the_middle_needs_a_decode():
    data = bytearray(image_bytes(90, 60))
    data[60:80] = bytes(20)
    assert isinstance(probe(bytes(data)), MediaInfo)
    assert probe(bytes(data), decode=True).cause == "unreadable"


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "empty"), (b"<!DOCTYPE html><html>", "HTML page"), (b"version https://git-lfs.github.com/spec/v1\n", "LFS")],
)
def test_impostors_are_named(kind, content, words):
    assert words in probe(content, kind).reason


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "clip.mp4", 4)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    assert probe("list.mp4", "video").cause == "unreadable"


def test_a_fifo_or_folder_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert probe(str(tmp_path / "pipe")).cause == probe(str(tmp_path)).cause == "unreadable"


def test_a_decompression_bomb():
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + IMAGES["PNG"][24:29]
    bomb = IMAGES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + IMAGES["PNG"][33:]
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(bomb))
    assert probe(bomb).cause == "oversized"


def test_other_ways_to_name_an_image(tmp_path):
    (tmp_path / "a b.png").write_bytes(IMAGES["PNG"])
    encoded = base64.b64encode(IMAGES["JPEG"]).decode()
    for value in ((tmp_path / "a b.png").as_uri(), encoded, f"data:image/jpeg;base64,{encoded}"):
        assert probe(value)[:2] == (90, 60)
    assert probe("http://127.0.0.1:9/a.png").cause == "skipped"


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [
        (folder / write_video(folder / f"clip.{end}", 3, rotation=90)).read_bytes() for end in ("mp4", "mkv", "avi")
    ]


@pytest.mark.slow
@settings(max_examples=400)
@given(st.data())
def test_damaged_headers_never_raise(videos, data):
    kind = data.draw(st.sampled_from(["image", "video"]))
    content = bytearray(data.draw(st.sampled_from(list(IMAGES.values()) if kind == "image" else videos)))
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(-min(700, len(content)), min(400, len(content) - 1)))
        content[at] = data.draw(st.sampled_from([0, 1, 0x7F, 0xFF]))
    assert isinstance(probe(bytes(content), kind), MediaInfo | Failure)
