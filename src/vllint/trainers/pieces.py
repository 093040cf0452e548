"""A prompt as pieces of text that know their part in training, and the ChatML that Qwen's trainers write.

A sequence is `bytes`, one for each token, holding the flags below. So truncation is slicing.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from vllint.dialects.sample import ChatSample, Slot, Text, Turn
from vllint.families.base import Family

PAD, DELIMITER, TRAINED, ANSWER, HEADER, TURN_END = 1, 2, 4, 8, 16, 32

OPEN, CLOSE = "<|im_start|>", "<|im_end|>\n"
ASSISTANT = f"{OPEN}assistant\n"
_ANSWER = re.compile(r"(<\|im_start\|>assistant\n)(.*?(?:<\|im_end\|>\n?|\Z))", re.DOTALL)
# Qwen's tool-calling format, which the models were trained on word for word.
_TOOLS = (
    "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
    "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n%s\n</tools>\n\n"
    "For each function call, return a json object with function name and arguments within "
    '<tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n'
    "</tool_call>"
)


class Piece(NamedTuple):
    text: str
    flags: int = 0
    apart: bool = False  # tokenized apart from what comes before, so no token spans the join


def count(tokens: bytes, flags: int) -> int:
    """The tokens that have any of `flags`."""
    return len(tokens.translate(None, _without(flags)))


@lru_cache
def _without(flags: int) -> bytes:
    return bytes(code for code in range(256) if not code & flags)


def split_at_answers(text: str) -> list[Piece]:
    flags = (0, HEADER, ANSWER | TRAINED)
    return [Piece(part, flags[index % 3]) for index, part in enumerate(_ANSWER.split(text)) if part]


def part_text(part: Text | Slot, family: Family) -> str:
    tokens = family.tokens
    return part.text if isinstance(part, Text) else tokens.start + tokens.pad(part.kind) + tokens.end


def content(turn: Turn, family: Family) -> str:
    return "".join(part_text(part, family) for part in turn.parts)


def block(role: str, text: str) -> str:
    return f"{OPEN}{role}\n{text}{CLOSE}"


def tools_text(tools: list[Any]) -> str:
    wrapped = (tool if tool.get("type") == "function" else {"type": "function", "function": tool} for tool in tools)
    return _TOOLS % "\n".join(map(_dumps, wrapped))


def calls_text(calls: Any, *, parses: bool = False) -> str:
    """Raises ValueError unless each call has a name and arguments. `parses`: arguments in a string are JSON."""
    texts = []
    for call in calls if isinstance(calls, list) else [calls]:
        call = call.get("function") or call if isinstance(call, dict) else None
        if not isinstance(call, dict) or "name" not in call or "arguments" not in call:
            raise ValueError("a call needs a name and arguments")
        arguments = (
            json.loads(call["arguments"]) if parses and isinstance(call["arguments"], str) else call["arguments"]
        )
        texts.append(f"<tool_call>\n{_dumps({'name': call['name'], 'arguments': arguments})}\n</tool_call>")
    return "\n".join(texts)


def responses_text(responses: list[str]) -> str:
    return "\n".join(f"<tool_response>\n{response}\n</tool_response>" for response in responses)


def chatml(sample: ChatSample, family: Family) -> str:
    """Stands in for the chat template under a preset, where lengths are only bounds."""
    blocks = [block("system", family.default_system)] * (
        bool(family.default_system) and sample.turns[0].role != "system"
    )
    blocks += [block("system", tools_text(sample.tools))] if sample.tools else []
    for turn in sample.turns:
        text = content(turn, family) + (f"<tool_call>\n{_dumps(turn.extras)}\n</tool_call>" if turn.extras else "")
        blocks.append(block("user", responses_text([text])) if turn.role == "tool" else block(turn.role, text))
    return "".join(blocks) + ASSISTANT * sample.prompt_only


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def shared_start(first: Sequence[Any], second: Sequence[Any]) -> int:
    """How many characters or tokens the two begin with in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))
