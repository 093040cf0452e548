"""A conversation as its trainer reads it, with its media opened and laid out."""

import re
from functools import lru_cache
from operator import attrgetter

from vllint.dialects.sample import ChatSample, KeyPath, Slot, Text
from vllint.measure.row import ChatRow, Context, Item
from vllint.modalities.base import Kind
from vllint.trainers.base import AMONG_OTHERS, Trainer

_TEXT, _LAYOUT = attrgetter("text"), attrgetter("layout")


def measure_chat(written: ChatSample, context: Context) -> ChatRow:
    trainer = context.trainer
    reading = trainer.read(written)
    sample = reading.sample
    items: list[Item] = []
    counts: dict[Kind, int] = {}
    for ref in sample.refs:
        item = context.opened(ref, counts.get(ref.kind, 0))
        item.options, counts[ref.kind] = trainer.item_options(sample, ref), item.index + 1
        items.append(item)
    for item in items if context.family.depends_on_other_images and counts.get("image", 0) > 1 else ():
        item.options += AMONG_OTHERS
    text = "\0".join(map(_TEXT, sample.texts))
    row = ChatRow(sample, written, context, items, reading, text, dropped_slots(sample, trainer))
    context.engine.measure_chat(row)
    layouts = list(filter(None, map(_LAYOUT, items)))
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
