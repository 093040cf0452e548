"""Makes media from their names: 56x84.png, 64x64.mp4, or with a flaw in front, as in cut-56x84.jpg."""

import io
import random
import re
from functools import cache

SIZES = ("56x56", "84x56", "64x96", "112x112", "140x84", "224x168")
FLAWS = ("cut", "empty", "html", "lfs", "turned", "flipped", "grey", "alpha", "wordy")


def image_name(rng: random.Random, flaw: str = "") -> str:
    suffix = "png" if flaw in ("alpha", "wordy") else rng.choice(("jpg", "jpg", "png", "webp"))
    name = f"{rng.choice(SIZES)}.{suffix}"
    return f"{flaw}-{name}" if flaw else name


@cache
def content(name: str) -> bytes:
    """Return the bytes of the file with this name."""
    flaw, width, height, suffix = re.fullmatch(r"(?:(\w+)-)?(\d+)x(\d+)\.(\w+)", name).groups()
    impostors = {
        "empty": b"",
        "html": b"<!DOCTYPE html><html>403</html>",
        "lfs": b"version https://git-lfs.example/v1\n",
    }
    if flaw in impostors:
        return impostors[flaw]
    size = int(width), int(height)
    data = _video(size) if suffix == "mp4" else _image(size, suffix, flaw)
    return data[: len(data) * 3 // 4] if flaw == "cut" else data


def _noise(size, seed=0):
    from PIL import Image

    return Image.frombytes("RGB", (8, 8), random.Random(seed).randbytes(192)).resize(size, Image.NEAREST)


def _image(size, suffix, flaw) -> bytes:
    from PIL import Image, PngImagePlugin

    options, file = {}, io.BytesIO()
    if orientation := {"turned": 6, "flipped": 3}.get(flaw):
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    if flaw == "wordy":  # as some image generators save their whole workflow
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_text("workflow", "x" * 2**21, zip=True)
    image = _noise(size).convert({"grey": "L", "alpha": "RGBA"}.get(flaw, "RGB"))
    image.save(file, Image.registered_extensions()[f".{suffix}"], **options)
    return file.getvalue()


def _video(size) -> bytes:
    import av

    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=4)
        stream.width, stream.height = size
        for index in range(8):
            container.mux(stream.encode(av.VideoFrame.from_image(_noise(size, index))))
        container.mux(stream.encode())
    return file.getvalue()
