"""What the rules about a media file share."""

from collections.abc import Iterator

from vllint.dialects.sample import StoredSample, dotted
from vllint.measure.measurement import AnyRow, Item
from vllint.media.info import MediaFault
from vllint.rules.base import Problem, Unchecked


def about(row: AnyRow, item: Item, reason: str) -> Problem:
    """Only a warning if the row stores the item's pixels, since training then never opens the file."""
    sample = row.sample
    has_pixels = isinstance(sample, StoredSample) and sample.media[item.kind].pixel_rows is not None
    return Problem(f"{item.label} {reason}", dotted(item.ref.at) if item.ref else None, warning=has_pixels)


def not_opened(fault: MediaFault, *earlier_causes: str) -> Iterator[Unchecked]:
    if fault.cause == "skipped":
        yield Unchecked(fault.reason)
    elif fault.cause in earlier_causes:
        yield Unchecked("a media file is missing or unusable")
