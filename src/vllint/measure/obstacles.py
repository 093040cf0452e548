"""Why a row's length can't be known."""

from typing import NamedTuple, cast

from vllint.dialects.sample import ChatSample
from vllint.measure.conversation import dropped_slots, literal_tokens
from vllint.measure.measurement import AnyRow, ChatRow, Item, StoredRow


class Obstacle(NamedTuple):
    reason: str  # the same for every row that it stops, so that the summary can count them
    detail: str = ""  # set when the row itself is at fault


def obstacle(row: AnyRow) -> Obstacle | None:
    if isinstance(row.sample, ChatSample):
        return _in_conversation(cast(ChatRow, row))
    stored = cast(StoredRow, row)
    if stored.expanded:
        return None
    if stored.unpaired or stored.markup.flaws:
        return Obstacle(_MARKERS, "the placeholders do not pair with the media")
    return in_items(row.items)


_MARKERS = "the markers and the media do not pair up"


def in_items(items: list[Item]) -> Obstacle | None:
    for item in items:
        if item.layout is not None:
            continue
        if item.fault is not None and item.fault.cause == "skipped":
            return Obstacle(item.fault.reason)
        if problem := item.fault or item.rejection:
            return Obstacle("a media file is missing or unusable", f"{item.label} {problem.reason}")
        return Obstacle("the row does not name all its media")
    return None


def _in_conversation(row: ChatRow) -> Obstacle | None:
    sample = row.sample
    if row.reading is not None and (stop := row.reading.stop):
        return Obstacle("the trainer makes no sequence of the row", stop.message)
    if sample.spare or len(sample.slots) != len(row.items):
        return Obstacle(_MARKERS, _MARKERS)
    if found := in_items(row.items):
        return found
    if dropped_slots(row):
        return Obstacle(_MARKERS, "the chat template drops a turn's media")
    family = row.context.model.family
    if literal_tokens(row, (family.tokens.image, family.tokens.video, family.marker("image"))):
        return Obstacle(_MARKERS, "the text holds a literal pad token")
    if row.real_error is not None:
        return Obstacle("the processor raised", f"the processor raised {row.real_error}")
    if sample.has_audio:
        return Obstacle("audio is not measured")
    if not family.is_qwen and row.context.model.template is None:
        return Obstacle("the model has no chat template")
    if row.reading is not None and row.reading.unmodelled:
        return Obstacle(row.reading.unmodelled)
    return None
