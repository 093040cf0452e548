"""Rules for a row's media files, and what they share."""

from collections.abc import Iterator

from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.dialects.sample import dotted
from vllint.measure.row import AnyRow, Item, StoredRow

UNUSABLE = Unchecked("a media file is missing or unusable")
UNNAMED = Unchecked("the row does not name all its media")


def about(row: AnyRow, item: Item, reason: str) -> DraftFinding:
    """A finding about an item. It is only a warning if the row stores its pixels, as the file is then never opened."""
    has_pixels = isinstance(row, StoredRow) and row.sample.media[item.kind].pixel_rows is not None
    return DraftFinding(f"{item.label} {reason}", dotted(item.ref.at) if item.ref else None, warning=has_pixels)


def not_opened(item: Item, *earlier_causes: str) -> Iterator[Unchecked]:
    """Why an item can't be checked, if its file was skipped or failed for a cause that another rule reports."""
    if item.failure is None or item.info is not None:
        return
    if item.failure.cause == "skipped":
        yield Unchecked(item.failure.reason)
    elif item.failure.cause in earlier_causes:
        yield UNUSABLE
