"""Images and video for the benchmark's rows. All are seeded."""

import io
import os
import random
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image

ORIGINALS = 5000


class ImageSpec(NamedTuple):
    """Describes an image file. Rows name their own hard links to it."""

    number: int
    width: int
    height: int
    suffix: str = "jpg"
    has_exif: bool = False


@cache
def photo(number: int) -> ImageSpec:
    """Choose a size as in photo datasets: a few usual long sides, many crops, and some large ones."""
    chance = random.Random(f"photo {number}")
    sides = (640, 500, chance.randint(224, 800), chance.randint(800, 1280))
    long = chance.choices(sides, (25, 10, 61, 4))[0]
    short = round(long * chance.uniform(0.5, 1))
    width, height = (long, short) if chance.random() < 0.7 else (short, long)
    kind = chance.random()
    return ImageSpec(number, width, height, "png" if kind < 0.1 else "jpg", kind > 0.8)


@cache
def _scene() -> Image.Image:
    return Image.frombytes("RGB", (128, 128), random.Random(0).randbytes(128 * 128 * 3)).resize((2048, 2048))


@cache
def encoded(spec: ImageSpec) -> bytes:
    chance, file = random.Random(spec.number), io.BytesIO()
    left, top = chance.randrange(700), chance.randrange(700)
    image = _scene().crop((left, top, left + spec.width, top + spec.height))
    if spec.suffix == "png":  # flat areas, as in charts and screenshots
        image.reduce(8).resize(image.size, Image.Resampling.NEAREST).save(file, "PNG", compress_level=1)
    elif spec.has_exif:
        exif = Image.Exif()
        # Upright, since most trainers would ignore a rotation. A camera's notes push the size kilobytes into the file.
        exif.update({0x010F: "Maker", 0x0110: "Camera", 0x0112: 1, 0x0132: "2020:01:01 12:00:00"})
        exif.get_ifd(0x8769)[0x927C] = chance.randbytes(chance.randint(200, 20_000))
        image.save(file, "JPEG", exif=exif)
    else:
        image.save(file, "JPEG", progressive=chance.random() < 0.1)
    return file.getvalue()


def embedded(spec: ImageSpec, name: str) -> bytes:
    """Return the file's bytes with the name as a comment, so that no format or cache finds two alike."""
    data, comment = encoded(spec), name.encode()
    if spec.suffix == "png":
        chunk = b"tEXtComment\0" + comment
        return data[:33] + (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + data[33:]
    return data[:20] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + data[20:]  # after the JFIF segment


def link(folder: Path, name: str, spec: ImageSpec) -> None:
    """Make `folder/name` a hard link to the image, which is written on first use."""
    path = folder / name
    if path.exists():
        return
    original = folder / "originals" / f"{spec.number}-{spec.width}x{spec.height}.{spec.suffix}"
    if not original.exists():
        original.parent.mkdir(exist_ok=True)
        original.write_bytes(encoded(spec))
    path.parent.mkdir(exist_ok=True)
    os.link(original, path)


def write_clip(path: Path) -> None:
    """Write one minute of 640x360 H.264 at 30 frames a second."""
    scene = Image.frombytes("RGB", (160, 23), random.Random(0).randbytes(160 * 23 * 3)).resize((2560, 360))
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "veryfast"})
        stream.width, stream.height = 640, 360
        for frame in range(1800):
            container.mux(stream.encode(av.VideoFrame.from_image(scene.crop((frame, 0, frame + 640, 360)))))
        container.mux(stream.encode())
