"""Reads an image's size, and finds damage.

JPEG and PNG are read by walking their segments: finding a cut needs that walk anyway, and it is
several times quicker than Image.open. Everything else, and anything unusual, goes to Pillow.
"""

import struct
import warnings
import zlib
from collections.abc import Callable
from typing import Any

from vllint.core.findings import Failure
from vllint.core.messages import first_line
from vllint.core.retries import MachineError, is_machine_fault
from vllint.media.kinds.base import HEAD, IN_MEMORY, MAX_PIXELS, DamageError, MediaFile, MediaInfo, Modality, oversized
from vllint.media.kinds.heif import brands_of, is_heif, read_heif

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_JPEG_END = b"\xff\xd9"
_SEGMENT = struct.Struct(">HH").unpack_from
_SEGMENT_MARKERS = frozenset((*range(0xFFC0, 0xFFD0), *range(0xFFDA, 0xFFFF)))  # those with a length
_ORIENTATION = 0x0112
_TIFF_WIDTH, _TIFF_HEIGHT = 0x0100, 0x0101
_MIRRORINGS, _QUARTER_TURNS = (2, 3, 4), (5, 6, 7, 8)
_PACKED_CHUNKS = (b"zTXt", b"iTXt", b"iCCP")
_MOST_UNPACKED = 2**20  # PngImagePlugin.MAX_TEXT_CHUNK
_CUT = "is cut short"
# Pillow would hand EPS to Ghostscript, which runs it as a program.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "ICO", "QOI", "TGA")


def read_image(file: MediaFile, decode: bool) -> MediaInfo | Failure:
    head = file.head
    walk: Callable[[MediaFile], MediaInfo | None] | None = None
    if head.startswith(b"\xff\xd8\xff"):
        walk = _jpeg
    elif head.startswith(_PNG):
        walk = _png
    elif head[:4] == b"RIFF" and head[8:12] == b"WEBP" and int.from_bytes(head[4:8], "little") + 8 > file.size:
        raise DamageError(_CUT)
    elif is_heif(head) and not _is_avif(head):
        walk = read_heif
    if walk is None or (info := walk(file)) is None:
        if _is_avif(head) and not _reads("AVIF"):
            return Failure("skipped", "the installed Pillow can't read AVIF; 11.3 and later can")
        if head[8:12] == b"WEBP" and not _reads("WEBP"):  # as after it ran out of file handles while loading
            return Failure("skipped", "Pillow could not load its WebP library")
        is_odd = walk is not None or (head[:3] == b"GIF" and file.read(1, file.size - 1) != b";")
        return _with_pillow(file, decode or is_odd)
    if info.width * info.height > MAX_PIXELS:
        raise oversized(f"is {info.width}x{info.height}")
    if decode and not info.flaw:
        _with_pillow(file, decode=True)
        return info._replace(flaw="checksum") if walk is _png and _has_bad_checksum(file) else info
    return info


def read_pillow_image(image: Any, decode: bool) -> MediaInfo | Failure:
    """Describe a Pillow image that a program hands over. Its pixels are loaded only to `decode` them."""
    try:
        if decode:
            image.load()
        return describe_pillow_image(image, IN_MEMORY)
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        if is_machine_fault(error):
            raise
        return Failure("unreadable", _damage(error))


def describe_pillow_image(image: Any, format_name: str) -> MediaInfo:
    orientation = image.getexif().get(_ORIENTATION)
    animated = format_name in ("GIF", "WEBP", "AVIF") and bool(getattr(image, "is_animated", False))
    # Pillow 11 and later have already turned a TIFF's size, so take it from the tags.
    stored = (image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT]) if format_name == "TIFF" else image.size
    return _as_shown(stored[0], stored[1], format_name, orientation)._replace(animated=animated)


def _is_avif(head: bytes) -> bool:
    return b"avif" in brands_of(head) or b"avis" in brands_of(head)


def _reads(format_name: str) -> bool:
    from PIL import Image

    Image.init()
    return format_name in Image.SAVE  # Image.OPEN lists it even in a build without the codec


def _jpeg(file: MediaFile) -> MediaInfo | None:
    """Read a JPEG's size by walking its segments. None leaves an unusual file to Pillow."""
    window, size, read = file
    start, at, last = 0, 2, len(window) - 10
    ends_well = read(2, size - 2) == _JPEG_END
    width, height, orientation = 0, 0, None
    while True:
        if at > last:
            window = read(HEAD, start := start + at)
            at, last = 0, len(window) - 10
            if last < 0:
                raise DamageError(_CUT)
        marker, length = _SEGMENT(window, at)
        if marker not in _SEGMENT_MARKERS or length < 2:
            return None
        if marker == 0xFFDA:
            break
        if marker <= 0xFFC2 and window[at + 4] == 8:  # a Huffman frame of 8 bits
            height, width = _SEGMENT(window, at + 5)
            # Only tables follow as a rule, and they matter only in a file that does not end as it should.
            if ends_well and window.find(b"Exif\0\0", at, at + 1024) < 0:
                break
        elif marker == 0xFFE1 and orientation is None and window.startswith(b"Exif\0\0", at + 4):
            orientation = _orientation(file.at(start + at + 10, max(length - 8, 0)))
        at += 2 + length
    if not width or not height:
        return None
    if not ends_well and not _has_jpeg_end(file, start + at):
        raise DamageError(_CUT)
    return _as_shown(width, height, "JPEG", orientation) if orientation else MediaInfo(width, height, "JPEG")


def _as_shown(width: int, height: int, format_name: str, orientation: int) -> MediaInfo:
    if orientation in _QUARTER_TURNS:
        return MediaInfo(height, width, format_name, rotated=True)
    return MediaInfo(width, height, format_name, mirrored=orientation in _MIRRORINGS)


def _has_jpeg_end(file: MediaFile, scan_start: int) -> bool:
    """Coded data never holds the end marker, so whatever follows one is a harmless trailer."""
    return any(_JPEG_END in file.read(2**20 + 1, position) for position in range(scan_start, file.size, 2**20))


def _png(file: MediaFile) -> MediaInfo | None:
    head = file.head
    if head[12:16] != b"IHDR" or len(head) < 24:
        return None
    width, height = struct.unpack_from(">II", head, 16)
    position, orientation, has_pixels, is_wordy = len(_PNG), 0, False, False
    while len(chunk := file.at(position, 12)) == 12:
        length, name = int.from_bytes(chunk[:4]), chunk[4:8]
        if chunk[4:] == _PNG_END and has_pixels and width and height:
            info = _as_shown(width, height, "PNG", orientation)
            return info._replace(flaw="text") if is_wordy else info
        if not name.isalpha():
            return None
        if position + length + 12 > file.size:
            if name == b"IDAT" or not has_pixels:
                raise DamageError(_CUT)
            return None
        if name == b"eXIf":
            exif = file.at(position + 8, min(length, 2**16))
            orientation = _orientation(exif.removeprefix(b"Exif\0\0"))
        elif name in _PACKED_CHUNKS and length > _MOST_UNPACKED // 1040 and not is_wordy:  # deflate packs no tighter
            is_wordy = _is_past_pillows_limit(name, file.read(min(length, 2 * _MOST_UNPACKED), position + 8))
        has_pixels |= name == b"IDAT"
        position += length + 12
    if chunk[4:8] == b"IDAT":
        raise DamageError(_CUT)
    return None  # no end chunk: only decoding tells whether the pixels are all there


def _is_past_pillows_limit(name: bytes, chunk: bytes) -> bool:
    rest = chunk.partition(b"\0")[2]
    if name == b"iTXt" and rest[:1] == b"\0":  # not compressed
        return False
    unpacker = zlib.decompressobj()
    try:
        unpacker.decompress(rest[2:].split(b"\0", 2)[-1] if name == b"iTXt" else rest[1:], _MOST_UNPACKED)
    except zlib.error:
        return False  # Pillow passes over such a chunk
    return bool(unpacker.unconsumed_tail)


def _has_bad_checksum(file: MediaFile) -> bool:
    """Whether a PNG's pixel chunks fail their checksums, which Pillow does not check."""
    position = len(_PNG)
    while len(chunk := file.at(position, 8)) == 8 and chunk[4:] != b"IEND":
        end, checksum = position + 8 + int.from_bytes(chunk[:4]), 0
        if chunk[4:] == b"IDAT":
            for start in range(position + 4, end, 2**20):
                checksum = zlib.crc32(file.read(min(2**20, end - start), start), checksum)
            if checksum != int.from_bytes(file.read(4, end)):
                return True
        position = end + 4
    return False


def _orientation(tiff: bytes) -> int:
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for index in range(entries):
            tag, _, _, value = struct.unpack_from(order + "HHIH", tiff, directory + 2 + 12 * index)
            if tag == _ORIENTATION:
                return int(value)
    except struct.error:
        pass  # decoders ignore broken EXIF too
    return 0


def _with_pillow(file: MediaFile, decode: bool) -> MediaInfo:
    from PIL import Image, UnidentifiedImageError

    Image.init()
    try:
        with file.stream() as stream, warnings.catch_warnings(action="ignore"):
            image = Image.open(stream, formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])
            info = describe_pillow_image(image, "JPEG" if image.format == "MPO" else image.format or "")
            if decode:
                image.load()
    except Image.DecompressionBombError as error:
        raise oversized("is too large") from error
    except UnidentifiedImageError as error:
        raise DamageError("is not in an image format that Pillow reads") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        if is_machine_fault(error) or isinstance(error, MachineError):
            raise
        raise DamageError(_damage(error)) from error
    return info


def _damage(error: Exception) -> str:
    reason = first_line(error)
    return _CUT if "truncated" in reason.lower() else f"can't be decoded: {reason}"


MODALITY = Modality(
    marker="<image>",
    noun="an image",
    columns=("images", "image", "image_paths", "image_path"),
    part_types=("image", "image_url", "input_image"),
    suffixes=("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "avif", "heic", "heif"),
    read=read_image,
    near_names=r"im(a?g|ages?)s?|pic(ture)?s?|photos?",
    block=HEAD,
    grid_key="image_grid_thw",
    pixel_key="pixel_values",
    token_type=1,
    pixel_setting="max_pixels",
)
