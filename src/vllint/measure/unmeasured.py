"""Why a row's length can't be known."""

from vllint.findings import Unchecked
from vllint.measure.row import AnyRow, ChatRow, Item

_MARKERS = "the markers and the media do not pair up"


def why_unmeasured(row: AnyRow) -> Unchecked | None:
    if isinstance(row, ChatRow):
        return _in_conversation(row)
    if row.expanded:
        return None
    if row.unpaired or row.markup.flaws:
        return Unchecked(_MARKERS, "the placeholders do not pair with the media")
    return in_items(row.items)


def in_items(items: list[Item]) -> Unchecked | None:
    for item in items:
        if item.layout is not None:
            continue
        if item.failure is None:
            return Unchecked("the row does not name all its media")
        if item.failure.cause == "skipped":
            return Unchecked(item.failure.reason)
        return Unchecked("a media file is missing or unusable", f"{item.label} {item.failure.reason}")
    return None


def _in_conversation(row: ChatRow) -> Unchecked | None:
    structure, context = row.structure, row.context
    if row.reading.stop:
        return Unchecked("the trainer makes no sequence of the row", row.reading.stop.message)
    if not structure.is_paired:
        return Unchecked(_MARKERS, _MARKERS)
    if row.layouts is None and (found := in_items(row.items)):
        return found
    if structure.dropped:
        return Unchecked(_MARKERS, "the chat template drops a turn's media")
    for pad in context.pads:
        if pad[0] in row.text and pad in row.text:  # one character is found many times as fast
            return Unchecked(_MARKERS, "the text holds a literal pad token")
    if row.real_error is not None:
        return Unchecked("the processor raised", f"the processor raised {row.real_error}")
    if structure.sample.has_audio:
        return Unchecked("audio is not measured")
    if context.model.template is None and not context.family.writes_chatml:
        return Unchecked("the model has no chat template")
    return Unchecked(row.reading.unmodelled) if row.reading.unmodelled else None
