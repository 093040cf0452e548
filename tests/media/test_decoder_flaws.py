"""Files that one decoder takes and another refuses. Pillow 12, torchvision and torchcodec say which."""

import io
import subprocess
import sys

import pytest
from PIL import Image, PngImagePlugin

import vllint as api
from support.media import exif, ffmpeg, image_bytes
from support.rows import by_hand, chat

ROW = chat("<image>What is it?", images=["a.png"])


def raises(load):
    try:
        load()
    except (ValueError, OSError, RuntimeError):
        return True
    return False


@pytest.mark.parametrize("size", [2**20 - 1, 2**20 + 9])
@pytest.mark.parametrize("chunk", ["zTXt", "iTXt", "plain iTXt", "iCCP"])
def test_compressed_text_in_a_png(scan, here, chunk, size):
    info = PngImagePlugin.PngInfo()
    (info.add_itxt if "iTXt" in chunk else info.add_text)("workflow", "x" * size, zip=chunk != "plain iTXt")
    (here / "a.png").write_bytes(
        image_bytes(64, 64, **{"icc_profile": bytes(size)} if chunk == "iCCP" else {"pnginfo": info})
    )
    fails = raises(lambda: Image.open("a.png").load())
    assert fails == (size > 2**20 and chunk != "plain iTXt")
    assert scan([ROW], "--trainer", "llamafactory").errors == ["trainer-crash"] * fails


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_but_the_plain_one(scan, here, orientation):
    (here / "a.png").write_bytes(image_bytes(64, 96, "JPEG", exif=exif(orientation)))
    assert scan([ROW], "--trainer", "swift").rules == ["exif-rotation"] * (orientation > 1)


@pytest.mark.slow
def test_a_wrong_checksum_stops_only_torchvision(scan, here):
    data = bytearray(image_bytes(64, 64))
    data[data.index(b"IEND") - 5] ^= 1
    (here / "a.png").write_bytes(data)
    decoding = "import torchvision; print(flush=True); torchvision.io.decode_image('a.png')"  # it may crash outright
    decoded = subprocess.run([sys.executable, "-c", decoding], capture_output=True)
    assert decoded.stdout and decoded.returncode and not raises(lambda: Image.open("a.png").load())
    assert scan([ROW], "--decode").errors == ["unreadable-media"]
    assert scan([ROW], "--decode", "--trainer", "llamafactory").errors == scan([ROW]).errors == []


@pytest.mark.parametrize("coding", ["libx264", "libx264 -g 5 -bf 0", "mpeg2video"])
def test_mpeg_ts(scan, here, needs_ffmpeg, coding):
    from torchcodec.decoders import VideoDecoder

    ffmpeg(here, f"-f lavfi -i testsrc=d=3:s=128x96:r=10 -pix_fmt yuv420p -c:v {coding} a.ts")
    fails = raises(lambda: VideoDecoder("a.ts", seek_mode="exact").get_frames_at([0, 5, 29]))
    assert fails == ("-bf" not in coding)
    assert scan([chat("<video>What is it?", videos=["a.ts"])], "--decode").errors == ["trainer-crash"] * fails


def test_a_pillow_image_whose_file_is_cut():
    def errors(**options):
        picture = Image.open(io.BytesIO(image_bytes(256, 256, "JPEG")[:2000]))
        return [one.rule for one in api.scan([ROW | {"images": [picture]}], model="qwen3-vl", **options).findings]

    assert (errors(), errors(decode=True)) == ([], ["unreadable-media"])


@pytest.mark.parametrize(("token", "rules"), [(151_935, []), (151_936, ["invalid-row"])])
def test_a_token_id_past_the_embedding(scan, token, rules):
    row = by_hand()
    row["input_ids"][1] = token
    assert scan([row]).rules == rules
