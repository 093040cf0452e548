"""Take markers and typed parts out of a conversation, and put them in."""

from itertools import repeat
from typing import Any

from vllint.data.dialects.sample import ChatSample, KeyPath, Row, Slot, Text, Turn, value_at, with_value
from vllint.media.kinds import MARKERS
from vllint.media.kinds.base import Kind
from vllint.rules.base import DeclinedError
from vllint.rules.values import spliced


def without_slots(sample: ChatSample, slots: list[Slot]) -> Row:
    row = sample.row
    offsets: dict[KeyPath, list[Slot]] = {}
    parts: dict[KeyPath, set[str | int]] = {}
    for slot in slots:
        if slot.offset is None:
            parts.setdefault(slot.at[:-1], set()).add(slot.at[-1])
        else:
            offsets.setdefault(slot.at, []).append(slot)
    for at, markers in offsets.items():
        ranges = sorted((slot.offset or 0, (slot.offset or 0) + len(sample.markers[slot.kind])) for slot in markers)
        row = with_value(row, at, spliced(value_at(row, at), zip(ranges, repeat(""))))
    for at, indices in parts.items():
        row = with_value(row, at, [part for index, part in enumerate(value_at(row, at)) if index not in indices])
    return row


def with_more_slots(sample: ChatSample, kind: Kind, number: int, last: Slot | None) -> Row:
    """The row with so many markers after the `last` one, or else at the start of its first user turn."""
    row, marker = sample.row, sample.markers[kind]
    if last is None:
        turn = next((turn for turn in sample.turns if turn.role == "user"), None)
        if turn is None:
            raise DeclinedError("there is no user turn to put the marker in")
        return with_slot(row, turn, kind, marker, at_start=True, number=number)
    if last.offset is not None:
        text, end = value_at(row, last.at), last.offset + len(marker)
        return with_value(row, last.at, text[:end] + marker * number + text[end:])
    parts, after = value_at(row, last.at[:-1]), int(last.at[-1]) + 1
    return with_value(row, last.at[:-1], [*parts[:after], *[{"type": kind}] * number, *parts[after:]])


def with_own_markers(sample: ChatSample, kind: Kind, number: int) -> Row | None:
    """The row with the trainer's custom marker for the usual one, if its questions hold exactly `number` of those."""
    row, usual = sample.row, MARKERS[kind]
    parts = (part for turn in sample.turns if turn.role == "user" for part in turn.parts)
    texts = [part for part in parts if isinstance(part, Text) and usual in part.text]
    if sample.markers[kind] == usual or sum(one.text.count(usual) for one in texts) != number:
        return None
    for at in {one.at for one in texts}:
        row = with_value(row, at, value_at(row, at).replace(usual, sample.markers[kind]))
    return row


def with_slot(row: Row, turn: Turn, kind: Kind, slot: str | Row, *, at_start: bool, number: int = 1) -> Row:
    """The row with a marker or a typed part added to a turn."""
    if turn.content_at is None:
        raise DeclinedError("the user turn has no content")
    content = value_at(row, turn.content_at)
    added: Any
    if isinstance(slot, str) and not isinstance(content, list):
        added = slot * number
    else:
        content = content if isinstance(content, list) else [{"type": "text", "text": content}]
        added = [{"type": kind} if isinstance(slot, str) else slot] * number
    return with_value(row, turn.content_at, added + content if at_start else content + added)
