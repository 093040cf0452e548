"""The result of a run, as reporters and programs get it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vllint.findings import Finding, NotChecked, Tally


@dataclass
class Report:
    findings: Iterable[Finding]  # the model's first, then each file's in file order; can be read more than once
    tally: Tally
    paths: list[str]
    model: str
    model_guessed: bool
    engine: str
    trainer: str
    rules: list[str]
    failures: list[str] = field(default_factory=list)  # files in which no row was recognised
    notices: list[str] = field(default_factory=list)
    fixing: bool = False
    written: list[str] = field(default_factory=list)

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
        return not self.errors and not self.failures
