"""Measure one sample: open its media, and for a stored row, read its spans."""

from vllint.dialects.sample import KINDS, ChatSample, Ints, Kind, MediaRef, Sample, StoredSample
from vllint.measure.measurement import AnyRow, ChatRow, Context, Item, Measurement, StoredRow
from vllint.measure.padding import content_range
from vllint.measure.pairing import pair_spans
from vllint.measure.spans import Mark, marks_in_ids, marks_in_text, read_markup
from vllint.measure.views import read_views
from vllint.media.info import MediaFault
from vllint.models.model import Model
from vllint.trainers.base import AMONG_OTHERS


def measure(sample: Sample, context: Context) -> AnyRow:
    if isinstance(sample, ChatSample):
        return _measure_chat(sample, context)
    return _measure_stored(sample, context)


def find_marks(tokens: "Ints | str", model: Model) -> list[Mark]:
    if isinstance(tokens, str):
        return marks_in_text(tokens, model.family.tokens)
    # A token that the tokenizer lacks is a finding about the model; here it just never matches.
    return marks_in_ids(tokens, tuple(map(model.token_ids.get, model.family.tokens)))


def _measure_chat(sample: ChatSample, context: Context) -> ChatRow:
    trainer = context.trainer
    if trainer.is_plain:
        row = Measurement(sample, context, _chat_items(sample, context))
        context.engine.measure_chat(row)
        return row
    reading = trainer.read(sample, context.model)
    row = Measurement(reading.sample, context, _chat_items(reading.sample, context), reading=reading, written=sample)
    for item in row.items:
        item.options += trainer.item_options(row.sample, item.ref) if item.ref else ()
    context.engine.measure_chat(row)
    layouts = [item.layout for item in row.items if item.layout]
    if not reading.stop and len(layouts) == len(row.items) == len(row.sample.slots) and not row.sample.spare:
        row.layouts, remark = trainer.arrange(row.sample, layouts)
        reading.remarks += [remark] if remark else []
    return row


def _chat_items(sample: ChatSample, context: Context) -> list[Item]:
    items = []
    counts = {"image": 0, "video": 0}
    for ref in [slot.ref for _, slot in sample.slots] + sample.spare:
        if ref is not None:
            items.append(_opened(ref.kind, counts[ref.kind], ref, context))
            counts[ref.kind] += 1
    if counts["image"] > 1:
        _note_company(items, context)
    return items


def _note_company(items: list[Item], context: Context) -> None:
    if context.model.family.minds_company:
        for item in items:
            item.options += AMONG_OTHERS


def _measure_stored(sample: StoredSample, context: Context) -> StoredRow:
    content = content_range(sample, context.model.padding_id)
    family, marks = context.model.family, find_marks(sample.tokens, context.model)
    row = Measurement(sample, context, [], content=content)
    items = {kind: _stored_items(sample, kind, context) for kind in KINDS}
    if not family.is_qwen and (items["video"] or any(mark.role == "video" for mark in marks)):
        row.items, row.opaque = items["image"] + items["video"], "stored video is checked only for the Qwen families"
        return row
    if not family.tokens.image:
        row.items, row.opaque = items["image"], "the model's config names no placeholder token"
        return row
    if not family.has_grids:
        read_views(row, marks, items["image"])
        return row
    markup = row.markup = read_markup(marks, content[1])
    if isinstance(sample.tokens, str) and all(span.size == 1 for span in markup.spans):
        has_pixels = any(stored.pixel_rows for stored in sample.media.values())
        row.expanded = has_pixels or len(markup.spans) > len(items["image"]) + len(items["video"])
    pair_spans(row, items)
    row.items = items["image"] + items["video"]
    if items["image"] and items["video"]:
        row.items.sort(key=lambda item: _first_position(item, row))
    return row


def _first_position(item: Item, row: StoredRow) -> int:
    return item.spans[0].start if item.spans else len(row.sample.tokens)


def _stored_items(sample: StoredSample, kind: Kind, context: Context) -> list[Item]:
    stored = sample.media[kind]
    refs, grids = stored.refs or [], stored.grids or []
    items = [_opened(kind, index, ref, context) for index, ref in enumerate(refs)]
    if len(items) > 1:
        _note_company(items, context)
    if len(refs) == len(grids) or not refs or not grids:
        for item in items:
            if item.info is not None:
                context.engine.measure_item(item, context)
    # With more grids than files or fewer, no file can be matched to a grid; the files are only opened.
    items += [Item(kind, index, None) for index in range(len(items), len(grids))]
    for item, grid in zip(items, grids, strict=False):
        item.grid = grid
    return items


def _opened(kind: Kind, index: int, ref: MediaRef, context: Context) -> Item:
    probe = context.media.probe(kind, ref.value)
    if isinstance(probe, MediaFault):
        return Item(kind, index, ref, None, probe)
    return Item(kind, index, ref, probe)
