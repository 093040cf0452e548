"""Facts about a conversation that both the rules and the length count need."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from vllint.dialects.sample import KeyPath, Slot, Text
from vllint.measure.measurement import ChatRow


def dropped_slots(row: ChatRow) -> list[tuple[int, Slot]]:
    """Slots, with their turn's index, that the chat template writes no placeholder for."""
    turns, model, trainer = row.sample.turns, row.context.model, row.context.trainer
    return [
        (index, slot)
        for index, slot in row.sample.slots
        if not trainer.keeps_media(model, turns[index].role, index == 0, slot.kind)
    ]


def texts(row: ChatRow) -> Iterator[tuple[str, KeyPath]]:
    """Every string that goes into the prompt."""
    for turn in row.sample.turns:
        for part in turn.parts:
            if isinstance(part, Text):
                yield part.text, part.at
        if turn.extras:
            yield from _strings(turn.extras, turn.at)
    if row.sample.tools:
        yield from ((text, ("tools",)) for text, _ in _strings(row.sample.tools, ()))


def literal_tokens(row: ChatRow, tokens: tuple[str, ...]) -> dict[KeyPath, list[str]]:
    """Where any of `tokens`, which all start with "<" or "[", is written out in the text."""
    found: dict[KeyPath, list[str]] = {}
    for text, at in texts(row):
        if ("<" in text or "[" in text) and (hits := any_of(tokens).findall(text)):
            found.setdefault(at, []).extend(hits)
    return found


@lru_cache
def any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, filter(None, tokens))) or "(?!)")


def _strings(value: Any, at: KeyPath) -> Iterator[tuple[str, KeyPath]]:
    pending = [(value, at)]
    while pending:
        value, at = pending.pop()
        if isinstance(value, str):
            yield value, at
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(member, (*at, key)) for key, member in members]
