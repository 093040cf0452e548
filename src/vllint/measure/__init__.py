"""Works out what training would make of a row: its media's layouts, its prompt, its length and what the limit cuts."""

from typing import Any

from vllint.core.findings import DraftFinding
from vllint.data.dialects import TOO_DEEP
from vllint.data.dialects.packs import Pack
from vllint.data.dialects.sample import MediaRef, Row, StoredSample
from vllint.measure.audio import note_audio
from vllint.measure.pack import PackedRow, packed
from vllint.measure.row import AnyRow, ChatRow, Context, Item
from vllint.measure.stored import measure_stored
from vllint.measure.structure import Structure, at_holes, size_of
from vllint.measure.trainer.conversation import Reading
from vllint.measure.trainer.media import AMONG_OTHERS

# A row whose media are still to be opened, or why it is no sample.
Unopened = ChatRow | StoredSample | DraftFinding


def read(value: Any, context: Context) -> Unopened:
    """Read a row's view as the trainer does, without opening its media."""
    if type(value) is Pack:
        return packed(value, [read(member, context) for member in value])
    values: list[Any] = []
    structure = context.structures.of(value, values)
    if not isinstance(structure, Structure):
        return structure
    row = _chat_row(value, structure, values, context, False)
    if structure.rejected is not None:
        row.other_branch = _chat_row(value, structure.rejected, values, context, True)
        row.other_branch.other_branch = row
    return row


def media_of(row: Unopened) -> list[MediaRef]:
    if isinstance(row, ChatRow):
        return [item.ref for item in row.items + (row.other_branch.items if row.other_branch else []) if item.ref]
    return row.refs if isinstance(row, StoredSample) else []


def measure(row: Unopened, context: Context) -> AnyRow | DraftFinding:
    """Open a row's media and lay them out."""
    try:
        if not isinstance(row, ChatRow):
            return measure_stored(row, context) if isinstance(row, StoredSample) else row
        if type(row) is PackedRow:
            return TOO_DEEP if any(measure(member, context) is TOO_DEEP for member in row.members) else row
        _measure_chat(row, context)
        if row.other_branch is not None:
            _measure_chat(row.other_branch, context)
    except RecursionError:
        return TOO_DEEP
    return row


def branches(row: AnyRow) -> tuple[AnyRow, ...]:
    """The row itself and then, if it is a preference row, its rejected branch."""
    return (row,) if row.other_branch is None else (row, row.other_branch)


def _chat_row(value: Row, structure: Structure, values: list[Any], context: Context, is_rejected: bool) -> ChatRow:
    sample, shared = structure.sample, structure.reading
    items = []
    for ref, holes, index in structure.media:
        if holes is not None:
            ref = MediaRef(ref.kind, at_holes(holes, values), ref.at)
        items.append(Item(ref.kind, index, ref, context.trainer.media.item_options(sample, value, ref)))
    if context.family.depends_on_other_images and sum(item.kind == "image" for item in items) > 1:
        for item in items:
            item.options += AMONG_OTHERS
    reading = Reading(sample, shared.findings, shared.stop, shared.unmodelled)
    for check in shared.checks:
        check(value, reading)
    text = structure.text(values)
    return ChatRow(value, structure, values, context, items, reading, text, size_of(text), is_rejected)


def _measure_chat(row: ChatRow, context: Context) -> None:
    for item in row.items:
        context.open(item)
    if fill := row.structure.reading.fill:
        fill(row.value, row.reading, row.text, row.items, row.is_rejected)
    if row.structure.has_audio:
        note_audio(row)
    context.engine.measure_chat(row)
    layouts = [item.layout for item in row.items if item.layout]
    if row.structure.is_paired and len(layouts) == len(row.items) and not row.reading.stop:
        row.layouts = context.trainer.prompt.arrange(row.reading, layouts)
