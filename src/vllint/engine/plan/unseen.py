"""Rows with parts that vllint does not open, such as a pickle in a tar. What they seem to lack may be in those."""

from typing import Any

from vllint.core.findings import DraftFinding, Failure
from vllint.data.dialects import sample_or_finding
from vllint.data.dialects.sample import ChatSample, MediaRef, Row, StoredSample, value_at, with_value
from vllint.measure.row import AnyRow, Context
from vllint.media.kinds import MODALITIES
from vllint.media.kinds.base import Kind, Opaque
from vllint.media.paths import local_path

UNSEEN = DraftFinding("the row's content is in a file that vllint does not open")  # no fault, and so no finding
_MAY_HOLD_MEDIA = "the row's media may be in a file that vllint does not open, such as a pickle"
_ITEM = Opaque("is taken to be in a file that vllint does not open")


def with_unseen_media(row: Any, context: Context) -> Row | None:
    """Add a stand-in for each item that the row calls for and does not show. None if too little of it shows."""
    if not isinstance(row, dict):
        return None
    sample = sample_or_finding(row)
    if isinstance(sample, DraftFinding):  # it may count its images by number, or keep its turns in such a part
        return None
    if isinstance(sample, StoredSample):
        filled = _without_absent_files(row, sample.refs, context)
        return filled and _with_items_for_grids(filled, sample)
    if not sample.slots and not sample.refs and sample.rejected is None:
        return _with_implied_image(row)
    branches = [sample, sample.rejected] if sample.rejected else [sample]
    filled = _without_absent_files(row, [ref for branch in branches for ref in branch.refs], context)
    return filled and _with_items_for_slots(filled, branches, context)


def left_unchecked(row: AnyRow | DraftFinding, rules: list[str]) -> list[tuple[str, str]]:
    """The rules that can't judge such a row and don't say so themselves, each with the reason."""
    if isinstance(row, DraftFinding):
        return [(rule, row.message) for rule in rules if row is UNSEEN]
    shows_its_media = bool(row.items) and all(item.ref is None or item.ref.value is not _ITEM for item in row.items)
    return [] if shows_its_media else [(rule, _MAY_HOLD_MEDIA) for rule in rules if rule == "marker-count"]


def _without_absent_files(row: Row, refs: list[MediaRef], context: Context) -> Row | None:
    for ref in refs:
        if _names_no_file(ref, context):
            if not _has_own_key(row, ref):
                return None
            row = with_value(row, ref.at, _ITEM)
    return row


def _names_no_file(ref: MediaRef, context: Context) -> bool:
    """Whether the path leads to no file, and so may name something in a pickle or an archive."""
    probe = context.media.probe(ref.kind, ref.value)
    if not isinstance(probe, Failure):
        return False
    return probe.cause == "missing" or (isinstance(ref.value, list) and any(map(local_path, ref.value)))


def _has_own_key(row: Row, ref: MediaRef) -> bool:
    """Whether the value can be replaced in the row, which a path within a text can't."""
    try:
        return bool(isinstance(ref.value, list) or value_at(row, ref.at) in (ref.value, _ITEM))
    except (LookupError, TypeError):
        return False


def _with_implied_image(row: Row) -> Row:
    """Give a caption or a question an image. It has no marker, so its dialect places whatever the row lists."""
    with_image = _with_more(row, "image", 1)
    sample = sample_or_finding(with_image)
    return with_image if isinstance(sample, ChatSample) and not sample.spare else row


def _with_items_for_slots(row: Row, branches: list[ChatSample], context: Context) -> Row:
    for kind, modality in MODALITIES.items():
        if not modality.is_optional or context.family.audio_encoder is not None:
            free = (sum(slot.kind == kind and slot.ref is None for _, slot in one.slots) for one in branches)
            row = _with_more(row, kind, max(free))
    return row


def _with_items_for_grids(row: Row, sample: StoredSample) -> Row | None:
    if not any(stored.grids or stored.lengths for stored in sample.media.values()):
        return None
    for kind, stored in sample.media.items():
        if stored.refs:
            row = _with_more(row, kind, len(stored.grids or stored.lengths or ()) - len(stored.refs))
    return row


def _with_more(row: Row, kind: Kind, number: int) -> Row:
    if number <= 0:
        return row
    columns = MODALITIES[kind].columns
    column = next((key for key in columns if row.get(key)), columns[0])
    listed = row.get(column) or []
    return row | {column: [*(listed if isinstance(listed, list) else [listed]), *[_ITEM] * number]}
