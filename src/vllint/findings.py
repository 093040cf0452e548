"""What a run reports."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]
Safety = Literal["safe", "unsafe"]


class Finding(NamedTuple):
    """One fault. `row` counts from 0 and `line` from 1; both are None for a whole file or the model."""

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


class NotChecked(NamedTuple):
    rule: str
    rows: int
    reason: str


@dataclass
class Tally:
    """Counts that add up across shards."""

    rows: int = 0
    samples: int = 0  # rows that some dialect recognised
    images: int = 0  # media that were opened and sized
    videos: int = 0
    trained_rows: int = 0  # those that the trainer would really learn from
    failing_rows: int = 0
    flagged_rows: int = 0  # with an error or a warning
    fixable_rows: int = 0
    unsafely_fixable_rows: int = 0
    fixed_rows: int = 0
    quarantined_rows: int = 0
    findings: Counter[tuple[str, Severity]] = field(default_factory=Counter)
    unchecked: Counter[tuple[str, str]] = field(default_factory=Counter)
    whole: Counter[Severity] = field(default_factory=Counter)  # findings that belong to no row
    lengths: Counter[int] = field(default_factory=Counter)  # only when a report asks for them
    bounded_lengths: int = 0  # those of them that are upper bounds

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
        self.findings.clear()
        self.whole.clear()

    def count(self, severity: Severity) -> int:
        return sum(number for (_, level), number in self.findings.items() if level == severity)
