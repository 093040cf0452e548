"""The check for a trainer that raises on a batch in which some rows have media and others none."""

from collections.abc import Callable, Iterator

from vllint.core.findings import DraftFinding
from vllint.data.dialects.sample import ChatSample
from vllint.measure.trainer.loader import LoadedFile, refusal


def note_taker(is_chosen: Callable[[ChatSample], bool]) -> Callable[[ChatSample], bool | None]:
    """Note the first chosen row with media, and the first without."""
    seen = set[bool]()

    def take(sample: ChatSample) -> bool | None:
        if (has_media := bool(sample.refs)) in seen or not is_chosen(sample):
            return None
        seen.add(has_media)
        return has_media

    return take


def check(files: list[LoadedFile], who: str) -> Iterator[tuple[LoadedFile, DraftFinding]]:
    firsts = {has_media: (file, row) for file in files[::-1] for row, _, has_media in list(file.notes())[::-1]}
    if len(firsts) == 2:
        file, row = firsts[False]
        message = f"row {row:,} has no media and others do, and {who} raises on a batch with both"
        yield file, refusal(message, "images", "Train on the two kinds apart.")
