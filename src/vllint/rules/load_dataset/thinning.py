"""Cut each long list of small whole numbers down to one, so that the survey need not look at every token id."""

import orjson

from vllint.data.containers.base import Record

_LONG = 512  # bytes
_OTHER_VALUES = b'.eEn"{'  # each value but a whole number or a list has one of these
_DIGITS = 0x1010101010101010  # this bit is set in a digit, and not in a sign, a comma or white space


def thinned(record: Record) -> Record:
    """A record with the same kinds of value. Searching its bytes costs a tenth of a walk over the numbers."""
    raw, kept, position, start = record.raw, list[bytes](), 0, 0
    while record.is_strict and (stop := raw.find(b"]", start)) >= 0:
        if stop - start > _LONG and (first := raw.rfind(b"[", start, stop) + 1) and _are_small(raw, first, stop):
            if _ends_in_a_string(before := raw[position:first]):
                return record
            kept += before, b"0"
            position = stop
        start = stop + 1
    if not kept:
        return record
    raw = b"".join([*kept, raw[position:]])
    return Record(orjson.loads(raw), None, record.line, record.start, record.stop, raw, True)


def _are_small(raw: bytes, start: int, stop: int) -> bool:
    """Whether the items of a list are whole numbers. One that is near 64 bits fills at least one word with digits."""
    import numpy as np

    if stop - start < _LONG or raw.find(b",", start, stop) < 0:
        return False
    for byte in _OTHER_VALUES:
        if raw.find(byte, start, stop) >= 0:
            return False
    words = np.frombuffer(raw, np.int64, stop // 8)[start // 8 :] & _DIGITS
    return bool(words.item(words.argmax()) < _DIGITS)


def _ends_in_a_string(text: bytes) -> bool:
    return text.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"') % 2 == 1
