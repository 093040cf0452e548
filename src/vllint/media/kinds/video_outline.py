"""Reads two things that PyAV does not tell without decoding: a video's rotation, and whether it was cut."""

import math
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"moof", b"styp")
_SEGMENT, _CLUSTER, _TRACKS, _TRACK, _VIDEO, _PROJECTION, _ROLL = (
    0x18538067, 0x1F43B675, 0x1654AE6B, 0xAE, 0xE0, 0x7670, 0x7675,
)  # fmt: skip


class _Element(NamedTuple):
    """A box of an MP4 file, or an element of a Matroska file."""

    name: bytes | int
    start: int  # of the content
    stop: int


_Walk = Callable[[BinaryIO, int, int], Iterator[_Element]]


def outline(file: BinaryIO, head: bytes, size: int) -> tuple[bool, bool]:
    """Whether a video file is cut short, and whether it asks for a quarter turn."""
    if head[4:8] in _MP4_BOXES:
        return _mp4(file, size)
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _matroska(file, size)
    if head[:4] == b"RIFF":
        declared = int.from_bytes(head[4:8], "little")
        # A file written to a pipe never gets its size filled in.
        return declared != 0xFFFFFFFF and declared + 8 > size, False
    return False, False


def _mp4(file: BinaryIO, size: int) -> tuple[bool, bool]:
    cut = any(box.stop > size and box.name in (b"moov", b"mdat", b"moof") for box in boxes(file, 0, size))
    for track in _find(boxes, file, 0, size, b"moov", b"trak"):
        handlers = _find(boxes, file, track.start, track.stop, b"mdia", b"hdlr")
        if any(_content(file, handler, 12)[8:] == b"vide" for handler in handlers):
            for box in _find(boxes, file, track.start, track.stop, b"tkhd"):
                header = _content(file, box, 96)
                matrix = header[52:] if header[:1] == b"\1" else header[40:]
                cosine, sine = struct.unpack(">ii", matrix[:8].ljust(8, b"\0"))
                return cut, abs(sine) > abs(cosine)
    return cut, False


def _matroska(file: BinaryIO, size: int) -> tuple[bool, bool]:
    cut = any(part.name == _SEGMENT and part.stop > size for part in _ebml(file, 0, size))
    for roll in _find(_ebml, file, 0, size, _SEGMENT, _TRACKS, _TRACK, _VIDEO, _PROJECTION, _ROLL):
        data = _content(file, roll, 8)
        if len(data) in (4, 8):
            (degrees,) = struct.unpack(">f" if len(data) == 4 else ">d", data)
            return cut, math.isfinite(degrees) and round(degrees / 90) % 2 == 1
    return cut, False


def _find(walk: _Walk, file: BinaryIO, start: int, stop: int, *names: bytes | int) -> Iterator[_Element]:
    for element in walk(file, start, stop):
        if element.name == names[0]:
            inside = names[1:]
            yield from (_find(walk, file, element.start, min(element.stop, stop), *inside) if inside else [element])


def _content(file: BinaryIO, element: _Element, limit: int) -> bytes:
    file.seek(element.start)
    return file.read(min(element.stop - element.start, limit))


def boxes(file: BinaryIO, position: int, stop: int) -> Iterator[_Element]:
    while position + 8 <= stop:
        file.seek(position)
        header = file.read(16)
        length, skip = int.from_bytes(header[:4]), 8
        if length == 1:
            length, skip = int.from_bytes(header[8:]), 16
        if length < skip:  # 0 means "to the end of the file"
            yield _Element(header[4:8], position + 8, stop)
            return
        yield _Element(header[4:8], position + skip, position + length)
        position += length


def _ebml(file: BinaryIO, position: int, stop: int) -> Iterator[_Element]:
    """Yield Matroska's elements up to the first cluster. A number's leading zero bits give its width."""
    while position < stop:
        file.seek(position)
        header = file.read(12).ljust(12, b"\0")
        id_width = 9 - header[0].bit_length()
        width = 9 - header[id_width].bit_length()
        name = int.from_bytes(header[:id_width])
        if id_width > 4 or width > 8 or name == _CLUSTER:
            return
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(header[id_width : id_width + width]) & unknown
        start = position + id_width + width
        position = stop if length == unknown else start + length
        yield _Element(name, start, position)
