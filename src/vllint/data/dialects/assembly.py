"""Builds a ChatSample from turns: it adds the system prompt, tools, preference branches and each slot's media."""

from dataclasses import replace
from typing import Any

from vllint.data.dialects.media_refs import listed_media
from vllint.data.dialects.sample import ChatSample, MediaRef, NotASampleError, Row, Slot, Text, Turn, value_at
from vllint.data.dialects.turns import plain_turn, read_message, read_turns
from vllint.media.kinds import KINDS, MARKERS
from vllint.media.kinds.base import Kind

REJECTED_KEYS = ("rejected", "rejected_response", "rejected_messages")


def assemble(row: Row, dialect: str, turns: list[Turn]) -> ChatSample:
    """Build a row's sample. `turns` is its conversation, or the prompt that a preference row's two answers share."""
    rejected_key = next((key for key in REJECTED_KEYS if row.get(key) is not None), None)
    if rejected_key is None or not is_answer(row[rejected_key]):
        return _sample(row, dialect, turns)
    prompt = turns[:-1] if turns and turns[-1].role == "assistant" else turns
    rejected_turns = _branch(row, rejected_key, list(map(copied, prompt)))
    sample = _sample(row, dialect, _branch(row, "chosen", prompt) if is_answer(row.get("chosen")) else turns)
    sample.rejected = _sample(row, dialect, rejected_turns, is_rejected=True)
    return sample


def is_answer(value: Any) -> bool:
    return isinstance(value, str | dict | list)


def answer_turns(row: Row, key: str) -> list[Turn]:
    """The turns of the answer under `key`, which may be text, typed parts, one turn or a list of turns."""
    value = row[key]
    if isinstance(value, dict):
        return read_message(value, (key,))
    return read_turns(value, (key,)) if holds_turns(value) else [plain_turn("assistant", value, (key,))]


def holds_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and bool(first.get("role") or first.get("from"))


def _branch(row: Row, key: str, prompt: list[Turn]) -> list[Turn]:
    turns = answer_turns(row, key)
    return turns if turns[0].role in ("system", "user") else prompt + turns


def copied(turn: Turn) -> Turn:
    return turn.with_parts([replace(part) if isinstance(part, Slot) else part for part in turn.parts])


def _sample(row: Row, dialect: str, turns: list[Turn], *, is_rejected: bool = False) -> ChatSample:
    system = row.get("system")
    if system and isinstance(system, str) and turns[0].role != "system":
        turns = [plain_turn("system", system, ("system",)), *turns]
    sample = ChatSample(row, dialect, turns, tools_in(row))
    rejected = {kind: listed_media(row, kind, (f"rejected_{kind}s",)) for kind in KINDS} if is_rejected else {}
    with_media(sample, {kind: rejected.get(kind) or listed_media(row, kind) for kind in KINDS})
    return _with_quoted_markers_as_text(sample) if len(sample.refs) - len(sample.spare) < len(sample.slots) else sample


def with_media(sample: ChatSample, media: dict[Kind, list[MediaRef] | None]) -> ChatSample:
    """Give the sample's slots the media that its row lists."""
    return sample.settle([ref for kind, listed in media.items() if listed for ref in _fill_slots(sample, kind, listed)])


def _with_quoted_markers_as_text(sample: ChatSample) -> ChatSample:
    """Take <image> as plain text in a row that has only typed parts, since nothing splits such a row's text."""
    markers = [slot for _, slot in sample.slots if slot.offset is not None]
    is_typed = all(turn.typed for turn in sample.turns) and 0 < len(markers) < len(sample.slots)
    if not is_typed or any(slot.ref for slot in markers):
        return sample
    for turn in sample.turns:
        parts = {part.at: part if isinstance(part, Slot) and part.offset is None else None for part in turn.parts}
        turn.parts = [part or Text(value_at(sample.row, at), at) for at, part in parts.items()]
    return sample.with_turns(sample.turns, sample.spare, sample.tools)


def without_kind(sample: ChatSample, kind: Kind) -> ChatSample:
    """The sample without its media of one kind. Their markers stay as text."""

    def kept(part: Text | Slot) -> list[Text | Slot]:
        if isinstance(part, Text) or part.kind != kind:
            return [part]
        return [] if part.offset is None else [Text(MARKERS[kind], part.at)]

    turns = [turn.with_parts([new for part in turn.parts for new in kept(part)]) for turn in sample.turns]
    return sample.with_turns(turns, [ref for ref in sample.spare if ref.kind != kind], sample.tools)


def _fill_slots(sample: ChatSample, kind: Kind, listed: list[MediaRef]) -> list[MediaRef]:
    """Give each empty slot of this kind the next listed item, and return the items that are left over."""
    filled = named = 0
    for _, slot in sample.slots:
        if slot.kind != kind:
            continue
        if slot.ref is not None:
            named += 1
        elif filled < len(listed):
            slot.ref = listed[filled]
            filled += 1
    # The column may only repeat what the parts already name.
    return [] if not filled and named == len(listed) else listed[filled:]


def tools_in(row: Row, key: str = "tools") -> list[Any] | None:
    tools = row.get(key)
    if not tools:
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise NotASampleError("tools should be a list of objects, or that list as a JSON string", (key,))
    return tools
