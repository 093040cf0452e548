"""The keys by which rows are compared, and the members of a group of equal keys."""

from typing import Any, NamedTuple, TypeAlias

from vllint.media.analysis import Mark
from vllint.rules.duplicates.ledger import MASK

# A digest of the text; the media's marks; a tag, if only groups with several tags matter; and a value for the rule.
RowKey: TypeAlias = tuple[int, tuple[Mark, ...], int | None, Any]


class Member(NamedTuple):
    """A row in a group of equal keys."""

    content: tuple[int, ...]  # equal for the members whose text and media really are the same
    signs: tuple[int, ...]  # quick digests of its files; if they differ, its images only look alike
    file: int
    row: int
    line: int | None
    value: Any  # that of its key


def scope_of(text: int, place: int) -> int:
    """A number for an image's place beside a text. Only images with the same scope need comparing."""
    return hash((text, place)) & MASK
