"""A conversation as its trainer reads it, with its media opened and laid out."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from vllint.dialects.sample import ChatSample, KeyPath, Slot, Text, media_refs
from vllint.measure.row import ChatRow, Context, Item
from vllint.modalities.base import Kind
from vllint.trainers.base import AMONG_OTHERS, Trainer


def measure_chat(written: ChatSample, context: Context) -> ChatRow:
    trainer = context.trainer
    reading = trainer.read(written)
    sample = reading.sample
    items: list[Item] = []
    counts: dict[Kind, int] = {}
    for ref in media_refs(sample):
        item = context.opened(ref, counts.get(ref.kind, 0))
        item.options, counts[ref.kind] = trainer.item_options(sample, ref), item.index + 1
        items.append(item)
    for item in items if context.family.depends_on_other_images and counts.get("image", 0) > 1 else ():
        item.options += AMONG_OTHERS
    texts = texts_of(sample)
    text = "\0".join([one.text for one in texts])
    row = ChatRow(sample, written, context, items, reading, texts, text, dropped_slots(sample, trainer))
    context.engine.measure_chat(row)
    layouts = [item.layout for item in items if item.layout]
    if len(layouts) == len(items) == len(sample.slots) and not sample.spare and not reading.stop:
        row.layouts = trainer.arrange(reading, layouts)
    return row


def dropped_slots(sample: ChatSample, trainer: Trainer) -> list[tuple[int, Slot]]:
    turns = sample.turns
    return [
        (index, slot)
        for index, slot in sample.slots
        if not trainer.keeps_media(turns[index].role, not index, slot.kind)
    ]


def texts_of(sample: ChatSample) -> list[Text]:
    texts = []
    for turn in sample.turns:
        for part in turn.parts:
            if isinstance(part, Text):
                texts.append(part)
        if turn.extras:
            texts += _strings(turn.extras, turn.at)
    if sample.tools:
        texts += (Text(one.text, ("tools",)) for one in _strings(sample.tools, ()))
    return texts


def literal_tokens(texts: list[Text], tokens: tuple[str, ...]) -> dict[KeyPath, list[str]]:
    """Where any of `tokens` is written out in the text."""
    found: dict[KeyPath, list[str]] = {}
    pattern = any_of(tokens)
    for one in texts:
        if written := pattern.findall(one.text):
            found.setdefault(one.at, []).extend(written)
    return found


@lru_cache
def any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, filter(None, tokens))) or "(?!)")


def _strings(value: Any, at: KeyPath) -> Iterator[Text]:
    pending = [(value, at)]
    while pending:
        value, at = pending.pop()
        if isinstance(value, str):
            yield Text(value, at)
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(member, (*at, key)) for key, member in members]
