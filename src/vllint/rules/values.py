"""Helpers for the values that rows hold."""

from collections.abc import Iterable
from typing import Any


def as_list(value: Any) -> list[Any]:
    """A list or an array as a list. Anything else gives an empty one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list) else []


def spliced(text: str, changes: Iterable[tuple[tuple[int, int], str]]) -> str:
    """The text with each range, from its start to its stop, replaced. The ranges are in order."""
    pieces, position = list[str](), 0
    for (start, stop), new in changes:
        pieces += text[position:start], new
        position = stop
    return "".join(pieces) + text[position:]
