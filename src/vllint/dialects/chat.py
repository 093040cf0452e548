"""Conversations: `messages` or `conversations`, with markers in text or with typed parts."""

import re
from typing import Any

from vllint.dialects.media_refs import describe, listed_media, media_ref
from vllint.dialects.sample import (
    KINDS,
    ChatSample,
    KeyPath,
    Kind,
    MediaRef,
    NotASampleError,
    Row,
    Slot,
    Text,
    Turn,
    dotted,
)
from vllint.sources import json_text
from vllint.wording import quoted

TURN_KEYS = ("messages", "conversations", "conversation")
MARKERS: dict[Kind, str] = {"image": "<image>", "video": "<video>"}

_MARKER = re.compile("<(?:image|video)>")
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_call": "assistant"}
_PART_KINDS: dict[str, Kind] = {"image": "image", "image_url": "image", "video": "video", "video_url": "video"}
_AUDIO_PARTS = ("audio", "audio_url", "input_audio")
_EXTRAS = ("tool_calls", "reasoning_content")


def read(row: Row) -> ChatSample | None:
    for key in TURN_KEYS:
        if row.get(key) is not None:
            return _read_conversation(row, key)
    return None


def _read_conversation(row: Row, key: str) -> ChatSample:
    messages = row[key]
    if not isinstance(messages, list) or not messages:
        found = "empty" if isinstance(messages, list) else describe(messages)
        raise NotASampleError(f"{key} should be a list of turns, but is {found}", (key,))
    sample = ChatSample(row, [], [], [], _tools(row), bool(row.get("audios") or row.get("audio")))
    for index, message in enumerate(messages):
        sample.turns.append(_turn(sample, message, (key, index)))
    system = row.get("system")
    if system and isinstance(system, str) and sample.turns[0].role != "system":
        sample.turns.insert(0, Turn("system", _split_at_markers(system, ("system",)), ("system",)))
    for index, turn in enumerate(sample.turns):
        for part in turn.parts:
            if isinstance(part, Slot):
                sample.slots.append((index, part))
    for kind in KINDS:
        if listed := listed_media(row, kind):
            _fill_slots(sample, kind, listed)
    return sample


def _turn(sample: ChatSample, message: Any, at: KeyPath) -> Turn:
    if not isinstance(message, dict):
        raise NotASampleError(f"{dotted(at)} should be a turn, but is {describe(message)}", at)
    role = message.get("role") or message.get("from")
    if not isinstance(role, str):
        raise NotASampleError(f"{dotted(at)} has no `role` (or `from`)", at)
    key = "content" if message.get("content") is not None else "value"
    content = message.get(key)
    extras = {name: message[name] for name in _EXTRAS if message.get(name)} if len(message) > 2 else None
    parts: list[Text | Slot] = []
    if isinstance(content, str):
        parts = _split_at_markers(content, (*at, key))
    elif isinstance(content, list):
        for index, part in enumerate(content):
            parts += _typed_part(sample, part, (*at, key, index))
    elif content is not None:
        raise NotASampleError(f"{dotted((*at, key))} should be text, but is {describe(content)}", (*at, key))
    elif not extras:
        raise NotASampleError(f"{dotted(at)} has no `content` (or `value`)", at)
    return Turn(_ROLES.get(role, role), parts, at, extras or None)


def _split_at_markers(text: str, at: KeyPath) -> list[Text | Slot]:
    if "<" not in text:
        return [Text(text, at)]
    parts: list[Text | Slot] = []
    position = 0
    for marker in _MARKER.finditer(text):
        if marker.start() > position:
            parts.append(Text(text[position : marker.start()], at))
        parts.append(Slot("image" if marker.group() == "<image>" else "video", at, marker.start()))
        position = marker.end()
    if position < len(text):
        parts.append(Text(text[position:], at))
    return parts


def _typed_part(sample: ChatSample, part: Any, at: KeyPath) -> list[Text | Slot]:
    if not isinstance(part, dict):
        raise NotASampleError(f"{dotted(at)} should be a typed part, but is {describe(part)}", at)
    # Null keys count as absent: Arrow adds them to give every part the same fields.
    present = [key for key, value in part.items() if value is not None]
    label = part.get("type") or next((key for key in present if key in _PART_KINDS or key == "text"), None)
    if not isinstance(label, str):
        raise NotASampleError(f"{dotted(at)} has no `type`", at)
    if label == "text":
        key = "text" if "text" in present else "value"
        if not isinstance(part.get(key), str):
            raise NotASampleError(f"{dotted(at)} is a text part with no string in `text`", at)
        return _split_at_markers(part[key], (*at, key))
    if label in _AUDIO_PARTS:
        sample.has_audio = True
        return []
    kind = _PART_KINDS.get(label)
    if kind is None:
        raise NotASampleError(f"{dotted(at)} has the unknown type {quoted(label)}", at)
    for key in (kind, f"{kind}_url", "url", "path", "base64", "value"):
        if key in present:
            return [Slot(kind, at, None, media_ref(kind, part[key], (*at, key)))]
    return [Slot(kind, at, None)]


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
    if tools and isinstance(tools, str):
        tools = json_text.parse(tools.encode(errors="replace"))[0] or row["tools"]
    if not tools or tools == "[]":
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise NotASampleError("tools should be a list of objects, or that list as a JSON string", ("tools",))
    return tools
