"""What a rule notes of each row to be compared, and what it gets back."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

from vllint.measure.row import AnyRow, Context
from vllint.media.analysis import Mark
from vllint.rules.duplicates.ledger import MASK

# A digest of the text; the media; a tag, where only groups with several tags matter; and what the rule wants back.
RowKey: TypeAlias = tuple[int, tuple[Mark, ...], int | None, Any]


class Noted(Protocol):
    """One file of the run."""

    @property
    def notes(self) -> Callable[[], Iterable[tuple[int, int | None, list[RowKey]]]]: ...
    @property
    def rows(self) -> Callable[[Iterable[int]], Iterator[tuple[int, AnyRow]]]: ...
    @property
    def context(self) -> Context: ...
    @property
    def is_eval(self) -> bool: ...
    @property
    def scratch(self) -> str: ...


class Member(NamedTuple):
    content: tuple[int, ...]  # members of a group that have the same are the same
    signs: tuple[int, ...]  # if those differ, the pictures only look alike
    file: int
    row: int
    line: int | None
    value: Any


def scope_of(text: int, place: int) -> int:
    """Two pictures need comparing only if they have the same place beside the same text."""
    return hash((text, place)) & MASK
