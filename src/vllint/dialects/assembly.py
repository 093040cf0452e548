"""From turns to a ChatSample: the system prompt, tools, preference branches, and media for each slot."""

from typing import Any

from vllint.dialects.media_refs import MEDIA_COLUMNS, listed_media
from vllint.dialects.sample import ChatSample, MediaRef, NotASampleError, Row, Slot, Text, Turn, value_at
from vllint.dialects.turns import plain_turn, read_message, read_turns
from vllint.modalities import KINDS
from vllint.modalities.base import Kind

REJECTED_KEYS = ("rejected", "rejected_response", "rejected_messages")
_UNREAD_AUDIO = {"audios", "audio"} - MEDIA_COLUMNS


def assemble(row: Row, dialect: str, turns: list[Turn]) -> ChatSample:
    """`turns` is the conversation, or the prompt that a preference row's two answers share."""
    rejected_key = next((key for key in REJECTED_KEYS if row.get(key) is not None), None)
    if not is_answer(row.get(rejected_key or "")):
        return _sample(row, dialect, turns)
    assert rejected_key is not None
    prompt = turns[:-1] if turns and turns[-1].role == "assistant" else turns
    other = _branch(row, rejected_key, [_copied(turn) for turn in prompt])
    sample = _sample(row, dialect, _branch(row, "chosen", prompt) if is_answer(row.get("chosen")) else turns)
    sample.rejected = _sample(row, dialect, other, own_media=True)
    return sample


def is_answer(value: Any) -> bool:
    return isinstance(value, str | dict | list)


def answer_turns(row: Row, key: str) -> list[Turn]:
    """An answer may be text, typed parts, one turn or a list of turns."""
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


def _copied(turn: Turn) -> Turn:
    return turn.with_parts(
        [Slot(one.kind, one.at, one.offset, one.ref) if isinstance(one, Slot) else one for one in turn.parts]
    )


def _sample(row: Row, dialect: str, turns: list[Turn], *, own_media: bool = False) -> ChatSample:
    system = row.get("system")
    if system and isinstance(system, str) and turns[0].role != "system":
        turns = [plain_turn("system", system, ("system",)), *turns]
    sample = ChatSample(row, dialect, turns, [], [], _tools(row), any(map(row.get, _UNREAD_AUDIO)))
    for index, turn in enumerate(turns):
        sample.has_audio |= turn.has_audio
        for part in turn.parts:
            if isinstance(part, Slot):
                sample.slots.append((index, part))
    for kind in KINDS:
        listed = own_media and listed_media(row, kind, (f"rejected_{kind}s",))
        if listed := listed or listed_media(row, kind):
            _fill_slots(sample, kind, listed)
    if any(slot.ref is None and slot.offset is not None for _, slot in sample.slots):
        _keep_quoted_markers_as_text(sample)
    return sample


def _keep_quoted_markers_as_text(sample: ChatSample) -> None:
    """In a row that is all typed parts, media included, nothing splits the text: <image> there is just text."""
    if not all(turn.typed for turn in sample.turns) or all(slot.offset is not None for _, slot in sample.slots):
        return
    if any(slot.offset is not None and slot.ref is not None for _, slot in sample.slots):
        return
    sample.slots = [(index, slot) for index, slot in sample.slots if slot.offset is None]
    for turn in sample.turns:
        parts = {part.at: part if isinstance(part, Slot) and part.offset is None else None for part in turn.parts}
        turn.parts = [part or Text(value_at(sample.row, at), at) for at, part in parts.items()]


def _fill_slots(sample: ChatSample, kind: Kind, listed: list[MediaRef]) -> None:
    slots = [slot for _, slot in sample.slots if slot.kind == kind]
    empty = [slot for slot in slots if slot.ref is None]
    if not empty and len(slots) == len(listed):
        return  # the column repeats what the parts already name
    for slot, ref in zip(empty, listed, strict=False):
        slot.ref = ref
    sample.spare += listed[len(empty) :]


def _tools(row: Row) -> list[Any] | None:
    tools = row.get("tools")
    if not tools:
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise NotASampleError("tools should be a list of objects, or that list as a JSON string", ("tools",))
    return tools
