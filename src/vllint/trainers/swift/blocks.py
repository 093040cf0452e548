"""Turns in the form of Anthropic's API, which ms-swift converts: images with a `source`, tool uses and results."""

from typing import Any

from vllint.data.dialects.sample import KeyPath, MediaRef, NotASampleError, Slot, Text, Turn, dotted
from vllint.data.dialects.turns import read_message, split_at_markers


def has_blocks(messages: Any) -> bool:
    contents = [one.get("content") for one in messages if isinstance(one, dict)] if isinstance(messages, list) else []
    lists = (content for content in contents if isinstance(content, list))
    blocks = (block for content in lists for block in content if isinstance(block, dict))
    return any(block.get("type") in ("tool_use", "tool_result") or block.get("source") for block in blocks)


def turns_of_blocks(messages: list[Any], at: KeyPath) -> list[Turn]:
    """Make one turn of each block. Neighbours of one role are joined later."""
    turns = []
    for index, message in enumerate(messages):
        place = (*at, index)
        if not isinstance(message, dict) or not isinstance(message.get("content"), list):
            turns += read_message(message, place)
            continue
        role, first = str(message.get("role")), len(turns)
        for number, block in enumerate(message["content"]):
            turn = _turn(role, block, (*place, "content", number))
            if len(turns) > first and turn.role == turns[-1].role == role and not (turn.extras or turns[-1].extras):
                turns[-1].parts += turn.parts
            else:
                turns.append(turn)
    return turns


def _turn(role: str, block: Any, at: KeyPath) -> Turn:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "tool_use":
        call = {"name": block.get("name"), "arguments": block.get("input") or {}}
        return Turn("assistant", [], at, None, role, extras={"tool_calls": [call]})
    if kind != "tool_result":
        return Turn(role, _parts(block, at), at, None, role)
    if isinstance(content := block.get("content") or "", str):
        return Turn("tool", split_at_markers(content, (*at, "content")), at, None, "tool")
    inner = enumerate(content if isinstance(content, list) else [content])
    parts = [part for index, one in inner for part in _parts(one, (*at, "content", index))]
    return Turn("tool", parts, at, None, "tool")


def _parts(block: Any, at: KeyPath) -> list[Text | Slot]:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text" and isinstance(block.get("text"), str):
        return split_at_markers(block["text"], (*at, "text"))
    source = block.get("source") if kind == "image" else None
    key = {"base64": "data", "url": "url"}.get(str(source.get("type"))) if isinstance(source, dict) else None
    if not source or not key or not isinstance(source.get(key), str):
        raise NotASampleError(f"{dotted(at)} is no block that ms-swift converts", at)
    value = f"data:;base64,{source[key]}" if key == "data" else source[key]
    return [Slot("image", at, None, MediaRef("image", value, (*at, "source", key)))]
