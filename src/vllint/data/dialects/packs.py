"""A pack: a list of rows that qwen-vl-finetune joins into one sequence. It counts as one row."""

import re
from typing import Any

_MEMBER = re.compile(r"\[(\d+)\]\.?")


class Pack(list[Any]):
    """A pack as a View shows it: the list of its rows' views."""


def in_member(index: int, field: str | None) -> str:
    return f"[{index}].{field}" if field else f"[{index}]"


def member_of(field: str | None) -> tuple[int, str | None] | None:
    """Split a pack's field into a member's index and that member's field. None for a field of the pack itself."""
    match = _MEMBER.match(field or "")
    return (int(match[1]), match.string[match.end() :] or None) if match else None
