"""Take markers and typed parts out of a conversation, and put them in."""

from typing import Any

from vllint.dialects.sample import ChatSample, KeyPath, Row, Slot, Turn, value_at, with_value
from vllint.modalities import MARKERS
from vllint.modalities.base import Kind
from vllint.repairs import DeclinedError


def without_slots(row: Row, slots: list[Slot]) -> Row:
    offsets: dict[KeyPath, list[Slot]] = {}
    parts: dict[KeyPath, set[str | int]] = {}
    for slot in slots:
        if slot.offset is None:
            parts.setdefault(slot.at[:-1], set()).add(slot.at[-1])
        else:
            offsets.setdefault(slot.at, []).append(slot)
    for at, markers in offsets.items():
        text, pieces, position = value_at(row, at), [], 0
        for offset, kind in sorted((slot.offset or 0, slot.kind) for slot in markers):
            pieces.append(text[position:offset])
            position = offset + len(MARKERS[kind])
        row = with_value(row, at, "".join(pieces) + text[position:])
    for at, indices in parts.items():
        row = with_value(row, at, [part for index, part in enumerate(value_at(row, at)) if index not in indices])
    return row


def with_more_slots(row: Row, sample: ChatSample, kind: Kind, number: int, last: Slot | None) -> Row:
    if last is None:
        turn = next((turn for turn in sample.turns if turn.role == "user"), None)
        if turn is None:
            raise DeclinedError("there is no user turn to put the marker in")
        return with_slot(row, turn, kind, None, at_start=True, number=number)
    if last.offset is not None:
        text, end = value_at(row, last.at), last.offset + len(MARKERS[kind])
        return with_value(row, last.at, text[:end] + MARKERS[kind] * number + text[end:])
    parts, after = value_at(row, last.at[:-1]), int(last.at[-1]) + 1
    return with_value(row, last.at[:-1], [*parts[:after], *[{"type": kind}] * number, *parts[after:]])


def with_slot(row: Row, turn: Turn, kind: Kind, part: Any, *, at_start: bool, number: int = 1) -> Row:
    if turn.content_at is None:
        raise DeclinedError("the user turn has no content")
    content = value_at(row, turn.content_at)
    added: Any = MARKERS[kind] * number
    if isinstance(content, list) or part is not None:
        content = content if isinstance(content, list) else [{"type": "text", "text": content}]
        added = [part or {"type": kind}] * number
    return with_value(row, turn.content_at, added + content if at_start else content + added)
