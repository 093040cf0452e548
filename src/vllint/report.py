"""The result of a run, as reporters and programs get it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllint.findings import Finding, NotChecked, Tally
from vllint.settings import Reporting
from vllint.wording import counted


class Origin(NamedTuple):
    setting: str
    value: Any
    source: str


class Segment(NamedTuple):
    """A stretch of a row's tokens."""

    kind: str  # text, image, video or padding; surplus or lacking for drift
    tokens: int


class Sketch(NamedTuple):
    """What a row looks like."""

    segments: list[Segment]
    limit: int | None
    estimated: bool  # the text's positions are worked out from its bytes
    thumbnails: list[bytes]  # JPEG files
    excerpt: str


Sketcher = Callable[[set[tuple[str, int]]], dict[tuple[str, int], Sketch]]  # by path and row


@dataclass(kw_only=True)
class Report:
    findings: Iterable[Finding]  # the model's first, then each file's in file order; can be read more than once
    tally: Tally
    paths: list[str]
    model: str
    model_guessed: bool
    engine: str
    trainer: str
    max_length: int | None
    rules: list[str]
    reporting: Reporting
    failures: list[str] = field(default_factory=list)  # files in which no row was recognised
    notices: list[str] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    passed_over: int = 0
    fixing: bool = False
    written: list[str] = field(default_factory=list)
    sketcher: Sketcher | None = None

    @property
    def rows(self) -> int:
        return self.tally.rows

    @property
    def errors(self) -> int:
        return self.tally.count("error")

    @property
    def warnings(self) -> int:
        return self.tally.count("warning")

    @property
    def not_checked(self) -> list[NotChecked]:
        entries = [NotChecked(rule, rows, reason) for (rule, reason), rows in self.tally.unchecked.items()]
        return sorted(entries, key=lambda entry: (self.rules.index(entry.rule), entry.reason))

    @property
    def ok(self) -> bool:
        return not self.failures and self.objection is None

    @property
    def objection(self) -> str | None:
        """Why the gate does not let the data through."""
        gate, tally = self.reporting, self.tally
        counts_warnings = gate.fail_on == "warning"
        rows = tally.flagged_rows if counts_warnings else tally.failing_rows
        if gate.max_error_rate is None:
            if self.errors:
                return counted(self.errors, "error")
            if counts_warnings and self.warnings:
                return f"{counted(self.warnings, 'warning')}, under --fail-on warning"
        elif tally.whole["error"] or (counts_warnings and tally.whole["warning"]):
            return "a finding about a whole dataset or the model, which --max-error-rate does not excuse"
        elif rows > gate.max_error_rate * self.rows + 1e-9:
            return f"{rows / self.rows:.2%} of the rows fail, above --max-error-rate {gate.max_error_rate:.2%}"
        if gate.strict and (tally.unchecked or self.absent):
            return "something was not checked, under --strict"
        return None

    @property
    def summary(self) -> dict[str, Any]:
        """The `summary` of the JSON report."""
        tally = self.tally
        fields: dict[str, Any] = {
            "rows": self.rows,
            "errors": self.errors,
            "warnings": self.warnings,
            "not_checked": [entry._asdict() for entry in self.not_checked],
            "passed": self.ok,
            "trained_rows": tally.trained_rows,
            "failing_rows": tally.failing_rows,
            "fixable_rows": tally.fixable_rows,
            "files": len(self.paths),
            "files_passed_over": self.passed_over,
            "model": self.model,
            "model_guessed": self.model_guessed,
            "engine": self.engine,
            "trainer": self.trainer,
            "notices": self.notices,
        }
        if self.origins:
            fields |= {"settings": [origin._asdict() for origin in self.origins], "absent_datasets": self.absent}
        if self.fixing:
            fields |= {"fixed_rows": tally.fixed_rows, "quarantined_rows": tally.quarantined_rows}
        return fields
