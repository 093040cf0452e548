"""What a run reports: findings, the failures behind them, and what could not be checked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, Self, TypedDict

Severity = Literal["error", "warning"]
Safety = Literal["safe", "unsafe"]
# What the trainer does with the row: it trains on it as it is or mended, or on a corrupted one, or cuts it at the
# length limit; or it makes no sequence of it. `needs converting` raises too, but only over the row's form, so the row
# is counted as it will be once converted.
Effect = Literal["trains", "corrupts", "cuts", "drops", "raises", "needs converting"]
Consequence = Literal["stops", "drops", "corrupts"]  # what that comes to; see rules/fate.py
RowId = str | int | None

_FIX_HINTS = {"safe": " `vllint fix` repairs it.", "unsafe": " `vllint fix --unsafe` can repair it."}


class Related(TypedDict):
    """Another row that a finding is about."""

    path: str
    row: int
    line: int | None
    field: str | None


class _Fields(NamedTuple):
    rule: str
    severity: Severity
    path: str
    row: int | None
    line: int | None
    field: str | None
    expected: int | list[int] | str | None
    actual: int | list[int] | str | None
    message: str
    fix: Safety | None
    remedy: str
    fingerprint: str  # from the rule, the field and the row's content, so it survives a move within the file


class Finding(_Fields):
    """One fault. `row` counts from 0 and `line` from 1; both are None for a whole file or the model.

    `id` is the row's own, if it has one. It and `related` stand beside the tuple, since programs unpack that.
    """

    id: RowId = None
    related: Sequence[Related] = ()

    def __new__(
        cls, rule: str, severity: Severity, path: str, row: int | None, line: int | None, field: str | None,
        expected: int | list[int] | str | None, actual: int | list[int] | str | None, message: str,
        fix: Safety | None, remedy: str, fingerprint: str, *, id: RowId = None, related: Sequence[Related] = (),
    ) -> Self:  # fmt: skip
        values = (rule, severity, path, row, line, field, expected, actual, message, fix, remedy, fingerprint)
        finding = tuple.__new__(cls, values)
        finding.id, finding.related = id, related
        return finding

    def _asdict(self) -> dict[str, Any]:
        beside: dict[str, Any] = {} if self.id is None else {"id": self.id}
        return super()._asdict() | beside | ({"related": list(self.related)} if self.related else {})

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)


class DraftFinding(NamedTuple):
    """A Finding before its row has a number in the whole file. A rule or a trainer fills in the first fields."""

    message: str
    field: str | None = None
    expected: int | list[int] | str | None = None
    actual: int | list[int] | str | None = None
    remedy: str | None = None  # in place of the rule's own
    warning: bool = False
    rests_on_model: bool = False  # so it is only a warning when the model was guessed
    setting_may_explain: bool = False  # so a setting-mismatch finding may replace it
    last_resort: bool = False  # dropped if another error explains the row
    effect: Effect | None = None
    subject: str = ""  # of one that has no row: what tells it from others of its rule and field in the same file
    lost_rows: int = 0  # of one that has no row: how many it keeps from training, if that can grow
    needed_length: int = 0  # of a row that is too long: the least limit that keeps it whole
    # Set by the linter.
    rule: str = ""
    in_rejected: bool = False
    fix: Safety | None = None
    declined: str = ""  # why it is not repaired
    related: tuple[Related, ...] = ()  # set by a dataset rule

    @property
    def severity(self) -> Severity:
        return "warning" if self.warning else "error"

    def placed(
        self, path: str, row: int | None = None, line: int | None = None, digest: bytes = b"", own_id: RowId = None
    ) -> Finding:
        identity = f"{self.rule}\0{self.field}\0".encode(errors="replace") + digest
        hint = _FIX_HINTS[self.fix] if self.fix else self.declined and f" Not repaired: {self.declined}."
        return Finding(
            self.rule, self.severity, path, row, line, self.field, self.expected, self.actual, self.message,
            self.fix, f"{self.remedy}{hint}", blake2b(identity, digest_size=12).hexdigest(), id=own_id,
            related=self.related,
        )  # fmt: skip


class Failure(NamedTuple):
    """Why training can't use a media item, or a row that is too long.

    The reason completes "image 0 ..." or "the trainer ...". `skipped` is no fault of the data: vllint did not look.
    """

    cause: Literal["missing", "unreadable", "oversized", "skipped", "geometry", "library", "drops", "raises"]
    reason: str
    remedy: str = ""
    found_as: tuple[str, ...] = ()  # for a missing file, the paths that would have worked
    found_under: tuple[str, ...] = ()  # and the media roots under which it stands as written


class Unchecked(NamedTuple):
    """Why something can't be told of a row."""

    reason: str  # the same for every row that it stops, so that the summary can count them
    detail: str = ""  # set when the row itself is at fault


class NotChecked(NamedTuple):
    """The rows that one reason kept from one rule."""

    rule: str
    rows: int
    reason: str


class LostRow(NamedTuple):
    """A row that the trainer drops, swaps for another, or cuts before its end token."""

    how: Literal["dropped", "cut", "unknown"]
    needed_length: int = 0  # if it is lost for its length


class SetAside(NamedTuple):
    """What a quarantine took."""

    datasets: dict[str, dict[str, Any]]  # each with its `rows`, and the rows of each of its `rules`
    long_rows: int  # those whose only fault is their length
    max_length: int | None  # that would have kept them


@dataclass
class Tally:
    """Counts that add up across shards."""

    rows: int = 0
    samples: int = 0  # rows that some dialect recognised
    trained_rows: int = 0  # those that the trainer would really learn from
    unsure_rows: int = 0  # those of them that some check for errors could not judge
    media_rows: int = 0  # those that have any item
    failing_rows: int = 0
    leaving_rows: int = 0  # those that --quarantine would move out
    flagged_rows: int = 0  # with an error or a warning
    fixable_rows: int = 0
    unsafely_fixable_rows: int = 0
    fixed_rows: int = 0
    quarantined_rows: int = 0
    media: Counter[str] = field(default_factory=Counter)  # items that were opened and sized, by kind
    findings: Counter[tuple[str, Severity]] = field(default_factory=Counter)
    unchecked: Counter[tuple[str, str]] = field(default_factory=Counter)
    unchecked_if_failed: Counter[tuple[str, str]] = field(default_factory=Counter)  # of those, in rows not trained on
    consequences: Counter[tuple[Consequence, str]] = field(
        default_factory=Counter
    )  # the rows that are not trained on, with a rule
    lost: Counter[LostRow] = field(default_factory=Counter)
    quietly_lost_rows: int = 0  # those of them that have no error
    rows_set_aside: int = 0  # by a quarantine, as far as each row alone tells
    whole: Counter[Severity] = field(default_factory=Counter)  # findings that belong to no row
    unloaded_rows: int = 0  # past the trainer's limit on rows, so they were only parsed
    lengths: Counter[int] = field(default_factory=Counter)  # only when a report asks for them
    bounded_lengths: int = 0  # those of them that are upper bounds
    columns: Counter[str] = field(default_factory=Counter)  # batches in which some row has each key
    traits: Counter[str] = field(default_factory=Counter)  # only for a dry run

    def add(self, other: "Tally") -> None:
        for item in fields(self):
            total = getattr(self, item.name)
            total += getattr(other, item.name)
            setattr(self, item.name, total)

    def note_whole(self, finding: Finding) -> None:
        self.findings[finding.rule, finding.severity] += 1
        self.whole[finding.severity] += 1

    def forget_findings(self) -> None:
        self.failing_rows = self.flagged_rows = self.fixable_rows = self.unsafely_fixable_rows = self.fixed_rows = 0
        self.leaving_rows = 0
        self.findings.clear()
        self.whole.clear()

    def count(self, severity: Severity) -> int:
        return sum(number for (_, level), number in self.findings.items() if level == severity)
