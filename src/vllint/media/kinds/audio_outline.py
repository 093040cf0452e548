"""Tells whether an audio file is as long as its header says, so that the header's count of samples can be trusted."""

import struct

from vllint.core.findings import Failure
from vllint.media.kinds.base import DamageError, MediaFile

CUT_BUT_LOADS = Failure("unreadable", "is cut short, so the model would hear only its start")
_SLACK = 64  # some writers count a header twice, or leave out the last pad byte
_UNKNOWN_SIZE = 0x7FFF0000  # and those that write to a pipe put a size near 2 or 4 GB
_LONGEST_PAGE, _LAST_PAGE = 65_307, 4
_ID3V1 = 128
_MOST_BLOCKS, _LAST_BLOCK = 64, 128


def is_whole(file: MediaFile) -> bool:
    """Whether the header can be trusted; if not, only decoding can tell. Raises DamageError for a cut file."""
    head = file.head
    if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
        return _has_size(file, int.from_bytes(head[4:8], "little") + 8)
    if head[:4] == b"FORM":
        return _has_size(file, int.from_bytes(head[4:8]) + 8)
    if head[:4] == b"OggS":
        return _ends_its_stream(file)
    start = _past_tags(file)
    frame = file.read(64, start)
    return _starts_at_zero(file, start + 4) if frame[:4] == b"fLaC" else _has_counted_frames(file, start, frame)


def last_granule(file: MediaFile) -> int:
    """The sample position on the last page of an Ogg file that `is_whole`."""
    return int.from_bytes(_last_page(file, file.size)[6:14], "little")


def _has_size(file: MediaFile, stated: int) -> bool:
    if file.size + _SLACK < stated < _UNKNOWN_SIZE:
        raise DamageError(CUT_BUT_LOADS)
    return abs(file.size - stated) <= 1


def _last_page(file: MediaFile, end: int) -> bytes:
    for length in (8192, _LONGEST_PAGE):
        tail = file.read(min(length, end), max(end - length, 0))
        if (start := tail.rfind(b"OggS\0")) >= 0:
            return tail[start:]
    return b""


def _ends_its_stream(file: MediaFile) -> bool:
    """Files that were joined end in a page of another stream than their first."""
    if not (page := _last_page(file, file.size)):
        return False
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise DamageError(CUT_BUT_LOADS)
    # FFmpeg leaves the padding on Vorbis whose audio is all in one page. The pages of its headers count no samples.
    is_one_page = file.head[29:35] == b"vorbis" and not any(_last_page(file, file.size - len(page))[6:14])
    return bool(page[5] & _LAST_PAGE) and page[14:18] == file.head[14:18] and not is_one_page


def _starts_at_zero(file: MediaFile, place: int) -> bool:
    """FLAC that was trimmed without encoding it again keeps its old header, and the numbers of its frames."""
    for _ in range(_MOST_BLOCKS):
        block = file.read(4, place)
        place += 4 + int.from_bytes(block[1:])
        if len(block) < 4 or block[0] & _LAST_BLOCK:
            return file.read(5, place)[4:] == b"\0"
    return False


def _past_tags(file: MediaFile) -> int:
    head = file.head
    if head[:3] != b"ID3" or len(head) < 10:
        return 0
    return 10 + sum((byte & 127) << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))


def _has_counted_frames(file: MediaFile, start: int, frame: bytes) -> bool:
    """An MP3's first frame may state the frames and bytes of all. Decoders read on past that, if there is more."""
    place = max(frame.find(b"Xing", 4, 42), frame.find(b"Info", 4, 42))
    if frame[:1] != b"\xff" or place < 0 or len(frame) < place + 16:
        return False
    flags, _, stated = struct.unpack_from(">3I", frame, place + 4)
    if flags & 3 != 3:
        return False
    spare = file.size - start - stated
    if spare < -_ID3V1 - start:  # some encoders count the tags too
        raise DamageError(CUT_BUT_LOADS)
    # Decoders agree on the encoder's delay only where one of these states it.
    is_gapless = file.read(4, start + place + 120) in (b"LAME", b"Lavf", b"Lavc") and flags & 15 == 15
    return is_gapless and (not spare or (spare == _ID3V1 and file.read(3, file.size - spare) == b"TAG"))
