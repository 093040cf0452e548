"""Identifies a row by what it holds, however it is saved. Baselines store the digest, so it must never change."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from vllint.core.findings import RowId
from vllint.core.secrets import without_secrets
from vllint.data.containers.base import Record

_ID_KEYS = ("id", "uid", "uuid", "sample_id", "__key__")
_LABEL_SIZE = 60
_START = 2**13  # of a broken row: enough to hold the whole of a URL that starts in its label
_STRING = re.compile(r'"((?>[^"\\]|\\.)*+)"(:?)')
_TELLING = re.compile(r"[ ./<\\]")  # no role, tag or digest has one of these


class Content(NamedTuple):
    """A row's digest, and a few words by which to recognize it."""

    digest: str = ""  # the same in another container, and under other line ends, escapes or order of keys
    label: str = ""  # for a person to find the row by


def content_of(record: Record) -> Content:
    if record.error is None:
        with suppress(RecursionError, TypeError, ValueError):  # too deep, or a program's row that is no JSON
            text = json.dumps(_plain(record.value), sort_keys=True, separators=(",", ":"))
            return Content(_digest(text.encode()), without_secrets(_label(record.value, text))[:_LABEL_SIZE])
    raw = record.raw.strip().replace(b"\r\n", b"\n")
    start = without_secrets(raw[:_START].decode(errors="replace")) if record.line else ""
    return Content(_digest(raw), start[:_LABEL_SIZE])


def id_of(record: Record) -> RowId:
    """The value of the row's id column, if it has one."""
    if isinstance(record.value, dict):
        for key in _ID_KEYS:
            if type(value := record.value.get(key)) in (str, int) and value != "":
                return value
    return None


def content_of_text(text: str) -> Content:
    text = without_secrets(text)  # a URL that is signed anew is still the same
    return Content(_digest(text.encode(errors="replace")), text[:_LABEL_SIZE])


def _plain(value: Any) -> Any:
    """Remove what a table's other rows decide: they add keys as nulls, and widen whole numbers to floats."""
    match value:
        case str():
            return value.replace("\r\n", "\n")
        case dict():  # of `pixel_values`, some readers keep only the shape
            kept = (key for key in value if value[key] is not None and not str(key).startswith("pixel_values"))
            return {key: _plain(value[key]) for key in kept}
        case list() | tuple():
            return value if set(map(type, value)) == {int} else [_plain(item) for item in value]
        case float():
            return int(value) if value.is_integer() else value
        case int() | None:
            return value
        case bytes():
            return _digest(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "tobytes"):  # an image that a program has decoded
        return _digest(value.tobytes())
    return value.isoformat() if hasattr(value, "isoformat") else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _label(row: Any, text: str) -> str:
    """The row's id, or else its first path or text."""
    if isinstance(row, dict) and isinstance(row.get("id"), str | int):
        return f"id {row['id']}"
    strings = (match for match in _STRING.finditer(text) if not match[2] and _TELLING.search(match[1]))
    return next((json.loads(match[0]) for match in strings), "")
