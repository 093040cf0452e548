"""An image's size and damage.

JPEG and PNG are read by walking their segments: finding a cut needs that walk anyway, and it is
several times quicker than Image.open. Everything else, and anything unusual, goes to Pillow.
"""

import struct
import warnings
from functools import lru_cache
from typing import Any, BinaryIO

from vllint.media.info import MAX_PIXELS, DamageError, MediaInfo, OversizedError
from vllint.wording import first_line

HEAD = 4096
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_JPEG_END = b"\xff\xd9"
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_CUT = "is cut short"
# Pillow would hand EPS to Ghostscript, which runs it as a program.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "ICO", "QOI", "TGA")


def read_image(file: BinaryIO, head: bytes, size: int, decode: bool) -> MediaInfo:
    info = None
    if head.startswith(b"\xff\xd8\xff"):
        info = _jpeg(file, head, size)
    elif head.startswith(_PNG):
        info = _png(file, head, size)
    elif head[:4] == b"RIFF" and head[8:12] == b"WEBP" and int.from_bytes(head[4:8], "little") + 8 > size:
        raise DamageError(_CUT)
    if info is None:
        odd = head.startswith((b"\xff\xd8\xff", _PNG))
        return _with_pillow(file, decode or odd or (head[:3] == b"GIF" and _tail(file, size, 1) != b";"))
    if info.width * info.height > MAX_PIXELS:
        raise OversizedError(f"is {info.width}x{info.height}")
    if decode:
        _with_pillow(file, decode=True)
    return info


def plain_jpeg(head: bytes, tail: bytes) -> MediaInfo | None:
    """The commonest file, from its first bytes and its last two: whole, and with no EXIF. None for any other."""
    if tail != _JPEG_END or head[:2] != b"\xff\xd8":
        return None
    position, end = 2, len(head) - 10
    while position < end and head[position] == 0xFF:
        marker = head[position + 1]
        if marker in _HUFFMAN_FRAMES:
            has_exif = head.find(b"Exif\0\0", 0, position + 1024) >= 0
            return None if has_exif else _frame_size(head[position + 4 : position + 9])
        if marker == 0xFF or (marker < 0xDB and marker != 0xC4):
            break
        position += 2 + (head[position + 2] << 8 | head[position + 3])
    return None


@lru_cache(maxsize=2**14)
def _frame_size(frame: bytes) -> MediaInfo | None:
    precision, height, width = struct.unpack(">BHH", frame)
    return MediaInfo(width, height, "JPEG") if precision == 8 and 0 < width * height <= MAX_PIXELS else None


def describe_pillow_image(image: Any, format_name: str) -> MediaInfo:
    rotated = image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
    animated = format_name in ("GIF", "WEBP", "AVIF") and bool(getattr(image, "is_animated", False))
    # Pillow has already turned a TIFF's size.
    width, height = image.size[::-1] if rotated and format_name != "TIFF" else image.size
    return MediaInfo(width, height, format_name, rotated=rotated, animated=animated)


def _jpeg(file: BinaryIO, head: bytes, size: int) -> MediaInfo | None:
    position, width, height, rotated = 2, 0, 0, None
    while True:
        segment = _read(file, head, position, 10)
        if len(segment) < 10:
            raise DamageError(_CUT)
        marker, length = segment[1], segment[2] << 8 | segment[3]
        if segment[0] != 0xFF or not 0xC0 <= marker < 0xFF or 0xD0 <= marker <= 0xD9 or length < 2:
            return None
        if marker == 0xDA:
            break
        if marker in _HUFFMAN_FRAMES and segment[4] == 8:
            height, width = segment[5] << 8 | segment[6], segment[7] << 8 | segment[8]
        elif marker == 0xE1 and rotated is None and segment[4:] == b"Exif\0\0":
            rotated = _is_quarter_turn(_read(file, head, position + 10, max(length - 8, 0)))
        position += 2 + length
    if not width or not height:
        return None
    if _tail(file, size, 2) != _JPEG_END and not _has_jpeg_end(file, position):
        raise DamageError(_CUT)
    return MediaInfo(height, width, "JPEG", 1, None, True) if rotated else MediaInfo(width, height, "JPEG")


def _has_jpeg_end(file: BinaryIO, scan_start: int) -> bool:
    """Coded data never holds the end marker, so whatever follows one is a harmless trailer."""
    file.seek(scan_start)
    last = b""
    while data := file.read(2**20):
        if _JPEG_END in last + data:
            return True
        last = data[-1:]
    return False


def _png(file: BinaryIO, head: bytes, size: int) -> MediaInfo | None:
    if head[12:16] != b"IHDR" or len(head) < 24:
        return None
    width, height = struct.unpack_from(">II", head, 16)
    position, rotated, has_pixels = len(_PNG), False, False
    while len(chunk := _read(file, head, position, 12)) == 12:
        length, name = int.from_bytes(chunk[:4]), chunk[4:8]
        if chunk[4:] == _PNG_END and has_pixels and width and height:
            return MediaInfo(*((height, width) if rotated else (width, height)), "PNG", rotated=rotated)
        if not name.isalpha():
            return None
        if position + length + 12 > size:
            if name == b"IDAT" or not has_pixels:
                raise DamageError(_CUT)
            return None
        if name == b"eXIf":
            exif = _read(file, head, position + 8, min(length, 2**16))
            rotated = _is_quarter_turn(exif.removeprefix(b"Exif\0\0"))
        has_pixels |= name == b"IDAT"
        position += length + 12
    if chunk[4:8] == b"IDAT":
        raise DamageError(_CUT)
    return None  # no end chunk: only decoding tells whether the pixels are all there


def _is_quarter_turn(tiff: bytes) -> bool:
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for index in range(entries):
            tag, _, _, value = struct.unpack_from(order + "HHIH", tiff, directory + 2 + 12 * index)
            if tag == _ORIENTATION:
                return value in _QUARTER_TURNS
    except struct.error:
        pass  # decoders ignore broken EXIF too
    return False


def _read(file: BinaryIO, head: bytes, position: int, length: int) -> bytes:
    if position + length <= len(head):
        return head[position : position + length]
    file.seek(position)
    return file.read(length)


def _tail(file: BinaryIO, size: int, length: int) -> bytes:
    return _read(file, b"", max(size - length, 0), length)


def _with_pillow(file: BinaryIO, decode: bool) -> MediaInfo:
    from PIL import Image, UnidentifiedImageError

    Image.init()
    file.seek(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(file, formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])
            info = describe_pillow_image(image, "JPEG" if image.format == "MPO" else image.format or "")
            if decode:
                image.load()
    except Image.DecompressionBombError as error:
        raise OversizedError("is too large") from error
    except UnidentifiedImageError as error:
        raise DamageError("is not in an image format that Pillow reads") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        reason = first_line(error)
        raise DamageError(_CUT if "truncated" in reason.lower() else f"can't be decoded: {reason}") from error
    return info
