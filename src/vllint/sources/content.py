"""What a row holds, apart from how it is saved. Baselines store the digest, so it must never change."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from vllint.sources.base import Record

_LABEL_SIZE = 60
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(:?)')
_LONGEST_ROLE = len("assistant")


class Content(NamedTuple):
    digest: str = ""  # the same under other line ends, indentation, escapes or order of keys
    label: str = ""  # for a person to find the row by


def content_of(record: Record) -> Content:
    if record.error is None:
        with suppress(RecursionError, TypeError, ValueError):  # too deep, or a program's row that is no JSON
            text = json.dumps(record.value, sort_keys=True, separators=(",", ":"), default=_as_json)
            text = text.replace("\\r\\n", "\\n")
            return Content(_digest(text.encode()), _label(record.value, text)[:_LABEL_SIZE])
    raw = record.raw.strip().replace(b"\r\n", b"\n")
    return Content(_digest(raw), raw[:_LABEL_SIZE].decode(errors="replace") if record.line else "")


def _as_json(value: Any) -> Any:
    if getattr(value, "ndim", None) == 1 and str(value.dtype).startswith("int"):
        return value.tolist()  # token ids, as a JSON file has them
    if hasattr(value, "tobytes") or isinstance(value, bytes):
        return _digest(value if isinstance(value, bytes) else value.tobytes())
    return value.isoformat() if hasattr(value, "isoformat") else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _label(row: Any, text: str) -> str:
    """Its id, or else its first path or text."""
    if isinstance(row, dict) and isinstance(row.get("id"), str | int):
        return f"id {row['id']}"
    strings = (found for found in _STRING.finditer(text) if not found[2] and len(found[1]) > _LONGEST_ROLE)
    return next((json.loads(found[0]) for found in strings), "")
