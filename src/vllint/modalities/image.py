"""An image's size and damage.

JPEG and PNG are read by walking their segments: finding a cut needs that walk anyway, and it is
several times quicker than Image.open. Everything else, and anything unusual, goes to Pillow.
"""

import struct
import warnings
from typing import Any

from vllint.faults import MachineError, is_machine_fault
from vllint.findings import Failure
from vllint.modalities.base import HEAD, MAX_PIXELS, DamageError, MediaFile, MediaInfo, Modality, OversizedError
from vllint.wording import first_line

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_JPEG_END = b"\xff\xd9"
_SEGMENT = struct.Struct(">HH").unpack_from
_SEGMENT_MARKERS = frozenset((*range(0xFFC0, 0xFFD0), *range(0xFFDA, 0xFFFF)))  # those with a length
_ORIENTATION = 0x0112
_TIFF_WIDTH, _TIFF_HEIGHT = 0x0100, 0x0101
_QUARTER_TURNS = (5, 6, 7, 8)
_CUT = "is cut short"
# Pillow would hand EPS to Ghostscript, which runs it as a program.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "ICO", "QOI", "TGA")


def read_image(file: MediaFile, decode: bool) -> MediaInfo | Failure:
    head = file.head
    walk = _jpeg if head.startswith(b"\xff\xd8\xff") else _png if head.startswith(_PNG) else None
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP" and int.from_bytes(head[4:8], "little") + 8 > file.size:
        raise DamageError(_CUT)
    if walk is None or (info := walk(file)) is None:
        if _is_avif(head) and not _reads("AVIF"):
            return Failure("skipped", "the installed Pillow can't read AVIF; 11.3 and later can")
        if head[8:12] == b"WEBP" and not _reads("WEBP"):  # as after it ran out of file handles while loading
            return Failure("skipped", "Pillow could not load its WebP library")
        is_odd = walk is not None or (head[:3] == b"GIF" and file.read(1, file.size - 1) != b";")
        return _with_pillow(file, decode or is_odd)
    if info.width * info.height > MAX_PIXELS:
        raise OversizedError(f"is {info.width}x{info.height}")
    if decode:
        _with_pillow(file, decode=True)
    return info


def describe_pillow_image(image: Any, format_name: str) -> MediaInfo:
    rotated = image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
    animated = format_name in ("GIF", "WEBP", "AVIF") and bool(getattr(image, "is_animated", False))
    # Pillow 11 and later have already turned a TIFF's size, so take it from the tags.
    stored = (image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT]) if format_name == "TIFF" else image.size
    width, height = stored[::-1] if rotated else stored
    return MediaInfo(width, height, format_name, rotated=rotated, animated=animated)


def _is_avif(head: bytes) -> bool:
    brands = head[8 : int.from_bytes(head[:4])] if head[4:8] == b"ftyp" else b""
    return b"avif" in brands or b"avis" in brands


def _reads(format_name: str) -> bool:
    from PIL import Image

    Image.init()
    return format_name in Image.SAVE  # Image.OPEN lists it even in a build without the codec


def _jpeg(file: MediaFile) -> MediaInfo | None:
    position, width, height, rotated = 2, 0, 0, None
    window, start, ends_well = file.head, 0, file.read(2, file.size - 2) == _JPEG_END
    while True:
        if position + 10 > start + len(window):
            window, start = file.read(HEAD, position), position
            if len(window) < 10:
                raise DamageError(_CUT)
        at = position - start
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
        elif marker == 0xFFE1 and rotated is None and window.startswith(b"Exif\0\0", at + 4):
            rotated = _is_quarter_turn(_read(file, position + 10, max(length - 8, 0)))
        position += 2 + length
    if not width or not height:
        return None
    if not ends_well and not _has_jpeg_end(file, position):
        raise DamageError(_CUT)
    return MediaInfo(height, width, "JPEG", 1, None, True) if rotated else MediaInfo(width, height, "JPEG")


def _has_jpeg_end(file: MediaFile, scan_start: int) -> bool:
    """Coded data never holds the end marker, so whatever follows one is a harmless trailer."""
    return any(_JPEG_END in file.read(2**20 + 1, position) for position in range(scan_start, file.size, 2**20))


def _png(file: MediaFile) -> MediaInfo | None:
    head = file.head
    if head[12:16] != b"IHDR" or len(head) < 24:
        return None
    width, height = struct.unpack_from(">II", head, 16)
    position, rotated, has_pixels = len(_PNG), False, False
    while len(chunk := _read(file, position, 12)) == 12:
        length, name = int.from_bytes(chunk[:4]), chunk[4:8]
        if chunk[4:] == _PNG_END and has_pixels and width and height:
            return MediaInfo(*((height, width) if rotated else (width, height)), "PNG", rotated=rotated)
        if not name.isalpha():
            return None
        if position + length + 12 > file.size:
            if name == b"IDAT" or not has_pixels:
                raise DamageError(_CUT)
            return None
        if name == b"eXIf":
            exif = _read(file, position + 8, min(length, 2**16))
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


def _read(file: MediaFile, position: int, length: int) -> bytes:
    return file.head[position : position + length] if position + length <= HEAD else file.read(length, position)


def _with_pillow(file: MediaFile, decode: bool) -> MediaInfo:
    from PIL import Image, UnidentifiedImageError

    Image.init()
    try:
        with file.stream() as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(stream, formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])
            info = describe_pillow_image(image, "JPEG" if image.format == "MPO" else image.format or "")
            if decode:
                image.load()
    except Image.DecompressionBombError as error:
        raise OversizedError("is too large") from error
    except UnidentifiedImageError as error:
        raise DamageError("is not in an image format that Pillow reads") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        if is_machine_fault(error) or isinstance(error, MachineError):
            raise
        reason = first_line(error)
        raise DamageError(_CUT if "truncated" in reason.lower() else f"can't be decoded: {reason}") from error
    return info


MODALITY = Modality(
    marker="<image>",
    columns=("images", "image", "image_paths", "image_path"),
    part_types=("image", "image_url", "input_image"),
    suffixes=("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "avif"),
    read=read_image,
    near_names=r"im(a?g|ages?)s?|pic(ture)?s?|photos?",
    block=HEAD,
    grid_key="image_grid_thw",
    pixel_key="pixel_values",
    token_type=1,
    pixel_setting="max_pixels",
)
