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
    fixable_rows: int = 0
    unsafely_fixable_rows: int = 0
    fixed_rows: int = 0
    quarantined_rows: int = 0
    findings: Counter[tuple[str, Severity]] = field(default_factory=Counter)
    unchecked: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        for item in fields(self):
            setattr(self, item.name, getattr(self, item.name) + getattr(other, item.name))

    def count(self, severity: Severity) -> int:
        return sum(number for (_, level), number in self.findings.items() if level == severity)
