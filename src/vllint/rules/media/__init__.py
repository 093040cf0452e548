"""What the rules about a media file share."""

from collections.abc import Iterator

from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.dialects.sample import dotted
from vllint.measure.row import AnyRow, Item, StoredRow


def about(row: AnyRow, item: Item, reason: str) -> DraftFinding:
    """Only a warning if the row stores the item's pixels, since training then never opens the file."""
    has_pixels = isinstance(row, StoredRow) and row.sample.media[item.kind].pixel_rows is not None
    return DraftFinding(f"{item.label} {reason}", dotted(item.ref.at) if item.ref else None, warning=has_pixels)


def not_opened(item: Item, *earlier_causes: str) -> Iterator[Unchecked]:
    if item.failure is None or item.info is not None:
        return
    if item.failure.cause == "skipped":
        yield Unchecked(item.failure.reason)
    elif item.failure.cause in earlier_causes:
        yield Unchecked("a media file is missing or unusable")
