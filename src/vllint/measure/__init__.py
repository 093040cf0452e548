"""What training would make of a row: its media's layouts, its prompt, its length, and what the limit cuts."""

from typing import Any

from vllint.dialects.sample import MediaRef, Row, StoredSample
from vllint.findings import DraftFinding
from vllint.measure.row import AnyRow, ChatRow, Context, Item
from vllint.measure.stored import measure_stored
from vllint.measure.structure import Structure, at_holes
from vllint.modalities.base import Kind
from vllint.trainers.base import AMONG_OTHERS
from vllint.trainers.reading import Reading


def measure(value: Any, context: Context) -> AnyRow | DraftFinding:
    """Or why the row is no sample."""
    values: list[Any] = []
    found = context.structures.of(value, values)
    if not isinstance(found, Structure):
        return measure_stored(found, context) if isinstance(found, StoredSample) else found
    row = _measure_chat(value, found, values, context, is_rejected=False)
    if found.rejected is not None:
        row.other_branch = _measure_chat(value, found.rejected, values, context, is_rejected=True)
        row.other_branch.other_branch = row
    return row


def branches(row: AnyRow) -> tuple[AnyRow, ...]:
    """The row itself and then, if it is a preference row, its rejected branch."""
    return (row,) if row.other_branch is None else (row, row.other_branch)


def media_of(value: Any, context: Context) -> list[MediaRef]:
    """What `measure` would open."""
    values: list[Any] = []
    found = context.structures.of(value, values)
    if not isinstance(found, Structure):
        return found.refs if isinstance(found, StoredSample) else []
    media = found.media + (found.rejected.media if found.rejected else [])
    return [ref if holes is None else MediaRef(ref.kind, at_holes(holes, values), ref.at) for ref, holes in media]


def _measure_chat(value: Row, structure: Structure, values: list[Any], context: Context, is_rejected: bool) -> ChatRow:
    trainer, sample, shared = context.trainer, structure.sample, structure.reading
    items: list[Item] = []
    counts: dict[Kind, int] = {}
    for ref, holes in structure.media:
        if holes is not None:
            ref = MediaRef(ref.kind, at_holes(holes, values), ref.at)
        item = context.opened(ref, counts.get(ref.kind, 0))
        item.options, counts[ref.kind] = trainer.item_options(sample, value, ref), item.index + 1
        items.append(item)
    for item in items if context.family.depends_on_other_images and counts.get("image", 0) > 1 else ():
        item.options += AMONG_OTHERS
    reading = Reading(sample, shared.findings, shared.stop, shared.unmodelled)
    text = structure.filled(structure.text, values)
    row = ChatRow(value, structure, values, context, items, reading, text, is_rejected)
    context.engine.measure_chat(row)
    layouts = [item.layout for item in items if item.layout]
    if structure.is_paired and len(layouts) == len(items) and not reading.stop:
        row.layouts = trainer.arrange(reading, layouts)
    return row
