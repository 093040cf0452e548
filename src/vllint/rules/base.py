"""A rule: its checks, and the documentation that `vllint rule` and the docs page show."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllint.findings import Severity
from vllint.measure.measurement import ChatRow, Context, StoredRow
from vllint.models.model import Model


class Problem(NamedTuple):
    """A finding that has no place in a file yet."""

    message: str
    field: str | None = None
    expected: int | list[int] | str | None = None
    actual: int | list[int] | str | None = None
    remedy: str | None = None  # in place of the rule's own
    warning: bool = False  # less grave than the rule's own severity
    by_model: bool = False  # rests on which model it is, so only a warning when that was guessed
    by_setting: bool = False  # a setting-mismatch finding may replace it
    last_resort: bool = False  # dropped if another error explains the row
    drops: bool = False  # the trainer goes on without the row
    told: bool = False  # the message already says what the trainer does


class Unchecked(NamedTuple):
    reason: str


Results = Iterable[Problem | Unchecked]


class Example(NamedTuple):
    """Run as a test, under the qwen3-vl preset. Media files are made from their names."""

    row: Any  # a row, or the text of a line; a tuple for several
    flags: str = ""
    given: str = ""  # what must hold beside the row


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    doc: str
    remedy: str
    failing: Example
    passing: Example
    fix: str | None = None
    chat: Callable[[ChatRow], Results] | None = None
    stored: Callable[[StoredRow], Results] | None = None
    model: Callable[[Model], Iterable[Problem]] | None = None
    setup: Callable[[Context], Iterable[Problem]] | None = None  # about the settings, before any row is read
    skip: Callable[[Context], str | None] | None = None  # why it can't run on any row
    needs_sound_model: bool = False  # would repeat a fault of the model's files on every row
    stops_loading: bool = False  # its errors make loading the row raise, so the finding says what the trainer then does
