"""Repairs to a conversation's markers and text. All change what the model reads, so all are unsafe."""

import re
from dataclasses import replace
from typing import Any, cast

from vllint.dialects.sample import KINDS, ChatSample, KeyPath, Kind, Row, Slot, Turn, value_at, with_value
from vllint.dialects.turns import MARKERS
from vllint.measure.conversation import any_of, dropped_slots, literal_tokens
from vllint.measure.measurement import AnyRow, ChatRow
from vllint.repairs.base import DeclinedError, Edit
from vllint.rules.chat.foreign_marker import FOREIGN, foreign_markers
from vllint.rules.chat.marker_count import near_miss_key
from vllint.wording import counted

_MOST_NESTING = 8  # of tokens that form anew when one inside them is taken out


def repair_control_tokens(any_row: AnyRow) -> Edit:
    row = _as_written(any_row)
    family = row.context.model.family
    tokens = (*family.tokens.named, *family.turn_tokens)
    changed = row.sample.row
    for at in literal_tokens(row, tokens):
        if at == ("tools",):
            raise DeclinedError("the token is in a tool's definition")
        text = value_at(changed, at)
        # A span written out by hand stands for a marker, if a listed file lacks one.
        for kind in KINDS:
            if lacking := sum(ref.kind == kind for ref in row.sample.spare):
                start, pad, end = map(re.escape, (family.tokens.start, family.tokens.pad(kind), family.tokens.end))
                text = re.sub(f"(?:{start})?(?:{pad})+(?:{end})?", MARKERS[kind], text, count=lacking)
        for _ in range(_MOST_NESTING):
            text = any_of(tokens).sub("", text)
        changed = with_value(changed, at, text)
    if changed is row.sample.row:
        raise DeclinedError("")
    return Edit(changed, "control tokens taken out", unsafe=True)


def repair_marker_count(any_row: AnyRow) -> Edit:
    if not isinstance(any_row.sample, ChatSample):
        raise DeclinedError("")
    sample = any_row.written or any_row.sample
    surplus: list[Slot] = []
    for kind in KINDS:
        excess = sum(slot.kind == kind and slot.ref is None for _, slot in sample.slots)
        if excess and not any(item.kind == kind for item in any_row.items) and near_miss_key(sample.row, kind):
            raise DeclinedError("the media seem to be there, under another key")
        surplus += _least_likely_slots(sample, kind)[:excess]
    if surplus:
        return Edit(_without(sample.row, surplus), f"{counted(len(surplus), 'marker')} taken out", unsafe=True)
    changed = sample.row
    for kind in KINDS:
        # Listed files fill the slots in order, so new markers go after the ones that are there.
        last = next((slot for _, slot in reversed(sample.slots) if slot.kind == kind), None)
        if number := sum(ref.kind == kind for ref in sample.spare):
            changed = _with_more(changed, sample, kind, number, last)
            return Edit(changed, f"{counted(number, f'{kind} marker')} added", unsafe=True)
    raise DeclinedError("")


def repair_placement(any_row: AnyRow) -> Edit:
    """Move media to the nearest user turn that keeps them in order."""
    row = _as_written(any_row)
    turns, dropped = row.sample.turns, dropped_slots(row)
    if not dropped:
        raise DeclinedError("")
    changed = _without(row.sample.row, [slot for _, slot in dropped])
    users = [index for index, turn in enumerate(turns) if turn.role == "user"]
    if not users:
        raise DeclinedError("there is no user turn to move it to")
    early = [slot for index, slot in dropped if index < users[0]]
    for slot in reversed(early):
        changed = _with_slot(changed, turns[users[0]], slot.kind, _part(row.sample.row, slot), at_start=True)
    for index, slot in dropped[len(early) :]:
        target = max(user for user in users if user < index)
        if any(target < other < index and turns[other].role == "tool" for other, _ in row.sample.slots):
            raise DeclinedError("moving it would change the order of the media")
        changed = _with_slot(changed, turns[target], slot.kind, _part(row.sample.row, slot), at_start=False)
    return Edit(changed, f"{counted(len(dropped), 'marker')} moved to a user turn", unsafe=True)


def repair_foreign_markers(any_row: AnyRow) -> Edit:
    row = _as_written(any_row)
    read = {(slot.at, slot.offset) for _, slot in cast(ChatRow, any_row).sample.slots}
    unread = [slot for _, slot in row.sample.slots if slot.offset is not None and (slot.at, slot.offset) not in read]
    changed = _without(row.sample.row, unread)
    for at in dict.fromkeys(at for _, at in foreign_markers(row)):
        if at == ("tools",):
            raise DeclinedError("the marker is in a tool's definition")
        text = value_at(changed, at)
        # It stands for a marker of ours, if a listed image lacks one.
        if (
            lacking := sum(ref.kind == "image" for ref in cast(ChatRow, any_row).sample.spare)
            if changed is row.sample.row
            else 0
        ):
            text = FOREIGN.sub(MARKERS["image"], text, count=lacking)
        if any(match.startswith("<img>") and "<IMG_CONTEXT>" not in match for match in FOREIGN.findall(text)):
            raise DeclinedError("the marker holds an image's path, which would be lost")
        changed = with_value(changed, at, FOREIGN.sub("", text))
    if changed is row.sample.row:
        raise DeclinedError("")
    return Edit(changed, "foreign markers taken out", unsafe=True)


def _as_written(row: AnyRow) -> ChatRow:
    """Edits go by the row's own turns, not by what the trainer makes of them."""
    return cast(ChatRow, row if row.written is None else replace(row, sample=row.written))


def _least_likely_slots(sample: ChatSample, kind: Kind) -> list[Slot]:
    """Slots with no source of their own: those outside user turns first, then from the end."""
    free = [
        (sample.turns[index].role == "user", slot)
        for index, slot in reversed(sample.slots)
        if slot.kind == kind and (slot.ref is None or slot.ref.at[: len(slot.at)] != slot.at)
    ]
    return [slot for _, slot in sorted(free, key=lambda pair: pair[0])]


def _part(row: Row, slot: Slot) -> Any:
    return value_at(row, slot.at) if slot.offset is None else None


def _without(row: Row, slots: list[Slot]) -> Row:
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


def _with_more(row: Row, sample: ChatSample, kind: Kind, number: int, last: Slot | None) -> Row:
    if last is None:
        turn = next((turn for turn in sample.turns if turn.role == "user"), None)
        if turn is None:
            raise DeclinedError("there is no user turn to put the marker in")
        return _with_slot(row, turn, kind, None, at_start=True, number=number)
    if last.offset is not None:
        text, end = value_at(row, last.at), last.offset + len(MARKERS[kind])
        return with_value(row, last.at, text[:end] + MARKERS[kind] * number + text[end:])
    parts, after = value_at(row, last.at[:-1]), int(last.at[-1]) + 1
    return with_value(row, last.at[:-1], [*parts[:after], *[{"type": kind}] * number, *parts[after:]])


def _with_slot(row: Row, turn: Turn, kind: Kind, part: Any, *, at_start: bool, number: int = 1) -> Row:
    if turn.content_at is None:
        raise DeclinedError("the user turn has no content")
    content = value_at(row, turn.content_at)
    added: Any = MARKERS[kind] * number
    if isinstance(content, list) or part is not None:
        content = content if isinstance(content, list) else [{"type": "text", "text": content}]
        added = [part or {"type": kind}] * number
    return with_value(row, turn.content_at, added + content if at_start else content + added)
