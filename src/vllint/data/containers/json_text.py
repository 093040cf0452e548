"""Parses one row of JSON, and writes changed values back into its text."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson

TOO_DEEP = "the row is nested too deeply"
_DEEPEST = 1024  # as in orjson
_DECODER = json.JSONDecoder()
FIRST_KEY = re.compile(rb'\{\s*+("[^"\\]{0,64}")')
_MAIN_KEY = re.compile(
    rb'"(messages|conversations?|input_ids|instruction|query|prompt|chosen|question|caption|texts?)"\s*+:'
)
_VALUE_START = re.compile(r"[^ \t\r\n,:]")
_FIRST_COMMA = re.compile(r"\s*,\s*")


def occurrences(byte: bytes, data: bytes) -> int:
    """Count a byte. `replace` leaps to each one, which is 4 to 10 times as quick as `bytes.count`."""
    return len(data) - len(data.replace(byte, b""))


def parse(raw: bytes) -> tuple[Any, str | None]:
    """Return the value and None, or None and why it can't be parsed."""
    try:
        return orjson.loads(raw), None
    except orjson.JSONDecodeError:
        pass
    # The standard library also reads what Python's own json.dumps writes: NaN and lone surrogates.
    try:
        value = json.loads(raw.decode())
        return (None, TOO_DEEP) if _is_too_deep(value, raw) else (value, None)
    except UnicodeDecodeError as error:
        return None, f"not UTF-8: byte 0x{raw[error.start]:02x} at offset {error.start}"
    except json.JSONDecodeError as error:
        return None, f"not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    except RecursionError:
        return None, TOO_DEEP
    except ValueError:
        return None, "the row holds a number with too many digits"


def _is_too_deep(value: Any, raw: bytes) -> bool:
    """Whether it is nested deeper than orjson allows. From Python 3.12, the standard parser goes much deeper."""
    level = [value] if occurrences(b"[", raw) + occurrences(b"{", raw) > _DEEPEST else []
    for _ in range(_DEEPEST):
        containers = (one.values() if type(one) is dict else one for one in level if type(one) in (dict, list))
        if not (level := list(chain.from_iterable(containers))):
            return False
    return True


def is_object(raw: bytes) -> bool:
    return isinstance(parse(raw)[0], dict)


def rows_within(raw: bytes) -> int:
    """Estimate the rows in broken text, from how often it repeats its opening and a key that a row has once."""
    first = FIRST_KEY.search(raw)
    openings = sum(match[1] == first[1] for match in FIRST_KEY.finditer(raw)) if first else 0
    return min(openings, max(Counter(_MAIN_KEY.findall(raw)).values(), default=0))


def patch(raw: bytes, old: Any, new: Any) -> bytes:
    """`raw` with only the changed values rewritten.

    Serialising the row anew would alter spacing, escapes, floats and integers past 64 bits.
    `new` must share with `old` every object that it did not change.
    """
    text = raw.decode()
    body = text.strip()
    start = len(text) - len(text.lstrip())
    patched = text[:start] + _patch(body, old, new, raw.isascii()) + text[start + len(body) :]
    return patched.encode(errors="backslashreplace")


def _patch(text: str, old: Any, new: Any, ascii_only: bool) -> str:
    if old is new:
        return text
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        members = list(_members(text))
        # With a repeated key, the last value is the one that parsers keep.
        places = {key: place for (key, _), (_, place) in zip(members[::2], members[1::2], strict=True)}
        return _splice(text, [(place, old[key], new[key]) for key, place in places.items()], ascii_only)
    if isinstance(old, list) and isinstance(new, list) and old and new:
        if all(type(item) in (int, float, bool) for item in (*old, *new)):
            return _numbers_like(text, new)
        return _patch_list(text, old, new, ascii_only)
    return json.dumps(new, ensure_ascii=ascii_only)


def _patch_list(text: str, old: list[Any], new: list[Any], ascii_only: bool) -> str:
    spans = [place for _, place in _members(text)]
    if len(old) == len(new):
        return _splice(text, list(zip(spans, old, new, strict=True)), ascii_only)
    kept = {id(item): text[place] for item, place in zip(old, spans, strict=True)}
    comma = text[spans[0].stop : spans[1].start] if len(spans) > 1 else ", "
    items = (kept.get(id(item)) or json.dumps(item, ensure_ascii=ascii_only) for item in new)
    return text[: spans[0].start] + comma.join(items) + text[spans[-1].stop :]


def _members(text: str) -> Iterator[tuple[Any, slice]]:
    """The values directly inside an array or object (keys count as values), and where each stands."""
    position = 1
    while (start := _VALUE_START.search(text, position)) and start[0] not in "]}":
        value, position = _DECODER.raw_decode(text, start.start())
        yield value, slice(start.start(), position)


def _splice(text: str, edits: list[tuple[slice, Any, Any]], ascii_only: bool) -> str:
    pieces, position = [], 0
    for place, old, new in sorted(edits, key=lambda edit: edit[0].start):
        pieces += [text[position : place.start], _patch(text[place], old, new, ascii_only)]
        position = place.stop
    return "".join(pieces) + text[position:]


def _numbers_like(text: str, numbers: list[Any]) -> str:
    inner = text[1:-1]
    body = inner.strip()
    comma = _FIRST_COMMA.search(body)
    lead = inner[: len(inner) - len(inner.lstrip())]
    items = json.dumps(numbers, separators=(comma.group() if comma else ", ", ":"))[1:-1]
    return f"[{lead}{items}{inner[len(lead) + len(body) :]}]"
