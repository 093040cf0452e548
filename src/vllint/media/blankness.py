"""Tells whether an image is all one colour. Most files show that they are not before any pixel is decoded."""

import math
import zlib
from typing import TYPE_CHECKING, Any

from vllint.media.kinds.base import HEAD, MediaFile, MediaInfo
from vllint.media.pixels import Reduced, on_colour, reduced

if TYPE_CHECKING:
    from PIL.Image import Image

_SPREAD = 8  # levels of 255 in a channel: what a sensor's or a codec's noise leaves on one colour
# A JPEG of one colour takes 6 bits for each 8x8 block of each channel, and up to 3 bytes for a restart marker.
_JPEG_BYTES_A_PIXEL, _JPEG_TABLES = 0.08, 1024
_PNG_CHANNELS = {b"\x08\x00": 1, b"\x08\x02": 3, b"\x08\x04": 2, b"\x08\x06": 4}  # by bit depth and colour type
_STEP = 2 * _SPREAD + 2  # between two pixels of a blank image, where transparency varies too
_INFLATED = 2**12


def may_be_blank(file: MediaFile, info: MediaInfo) -> bool:
    if info.format == "JPEG":
        return _is_small_jpeg(file, info)
    return info.format != "PNG" or _is_smooth_png(file)


def _is_small_jpeg(file: MediaFile, info: MediaInfo) -> bool:
    most = math.ceil(info.width / 16) * math.ceil(info.height / 16) * 256 * _JPEG_BYTES_A_PIXEL + _JPEG_TABLES
    position = 2
    while file.size - position > most:
        segment = file.at(position, 4)
        if not b"\xff\xe0" <= segment[:2] <= b"\xff\xfe":  # the metadata have ended
            return False
        position += 2 + int.from_bytes(segment[2:])
    return True


def _is_smooth_png(file: MediaFile) -> bool:
    """Whether a PNG's filtered bytes take as few values as a blank image's do, whichever filter it uses."""
    if (channels := _PNG_CHANNELS.get(file.head[24:26])) is None:
        return True
    inflater, usual, position = zlib.decompressobj(), b"", 8
    while len(header := file.at(position, 8)) == 8 and header[4:] not in (b"IEND", b"tRNS"):
        start, position = position + 8, position + 12 + int.from_bytes(header[:4])
        if header[4:] != b"IDAT":
            continue
        for first in range(start, min(position - 4, file.size), HEAD):
            packed = file.at(first, min(HEAD, position - 4 - first))
            while packed:
                try:
                    data, packed = inflater.decompress(packed, _INFLATED), inflater.unconsumed_tail
                except zlib.error:
                    return True
                if not usual:
                    pixel = data[1 : 1 + channels]
                    if len(pixel) < channels or (channels % 2 == 0 and pixel[-1] != 255):  # colours may be hidden
                        return True
                    usual = b"".join(_NEAR[centre] for value in pixel for centre in (0, value, value - value // 2))
                if data.translate(None, usual):
                    return False
    return True


_NEAR = [bytes((centre + step) % 256 for step in range(-_STEP, _STEP + 1)) for centre in range(256)]


def only_colour(data: bytes, small: Reduced) -> str | None:
    """The colour of a blank image, or None. Scaling can lose a small word, so the full size is checked too."""
    if not _is_even(small.image):
        return None
    image = small.image if max(small.image.size) == max(small.size) else reduced(data, None).image
    if image is not small.image and not _is_even(image):
        return None
    pixel: Any = image.crop((0, 0, 1, 1)).convert("RGBA").getpixel((0, 0))
    return "transparent" if pixel[3] <= _SPREAD else "#{:02x}{:02x}{:02x}".format(*pixel[:3])


def _is_even(image: "Image") -> bool:
    from PIL import Image

    def spread(part: Image.Image) -> int:
        extrema: Any = part.getextrema()
        return int(max(high - low for low, high in ([extrema] if part.mode == "L" else extrema)))

    sparse = image.resize((16, 16), Image.Resampling.NEAREST)  # settles nearly all, at no cost
    colours = ("white", "black") if image.mode == "RGBA" else ("white",)
    return all(spread(on_colour(colour, one)) <= _SPREAD for one in (sparse, image) for colour in colours)
