"""Seeded images and videos for the tests."""

import io
import random
import subprocess
from fractions import Fraction

import av
from PIL import Image


def image_bytes(width, height, form="PNG", mode="RGB", **options):
    noise = Image.frombytes("RGB", (8, 8), random.Random(width * 7919 + height).randbytes(192))
    data = io.BytesIO()
    noise.resize((width, height), Image.NEAREST).convert(mode).save(data, form, **options)
    return data.getvalue()


def write_image(folder, name):
    """Write the image that a name such as 448x512.png (width by height) or half-of-448x512.png describes."""
    size, suffix = name.split("-")[-1].split(".")
    width, height = map(int, size.split("x"))
    data = image_bytes(width, height, Image.registered_extensions()[f".{suffix}"])
    (folder / name).write_bytes(data[: len(data) // 2] if name.startswith("half-of-") else data)
    return name


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def write_video(path, frames, fps=10, width=64, height=64, rotation=0, **container_options):
    with av.open(str(path), "w", options=container_options) as container:
        codec = "libvpx" if path.suffix == ".webm" else "mpeg4"
        stream = container.add_stream(codec, rate=Fraction(fps).limit_denominator(1001))
        stream.width, stream.height = width, height
        if rotation:
            stream.set_display_rotation(rotation)
        for index in range(frames):
            frame = Image.open(io.BytesIO(image_bytes(16 + index % 9, 16))).resize((width, height))
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return path.name


def ffmpeg(folder, arguments):
    subprocess.run(["ffmpeg", "-y", "-v", "error", *arguments.split()], cwd=folder, check=True)
