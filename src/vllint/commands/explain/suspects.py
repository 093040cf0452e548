"""Searches a dataset for the rows that fit a training error."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from vllint.commands.explain.causes import causes
from vllint.commands.explain.clues import Clue
from vllint.commands.explain.matching import STRENGTHS, Fit, Strength, fit_by_numbers, fit_by_quote
from vllint.commands.scan.lint_rows import Lint
from vllint.commands.scan.scan import Scan
from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.containers.base import Record
from vllint.engine.execution import Execution
from vllint.engine.execution.task import Task
from vllint.engine.plan import Plan
from vllint.measure.length import in_items
from vllint.measure.row import AnyRow
from vllint.measure.totals import total_length

_MOST_KEPT = 1000  # rows of each strength
_FEW = 10  # rows that are listed as the longest, or for an error whose numbers fit no row
_HIDDEN_BY_INVALID_ROW = {"marker-count", "turn-order", "missing-media"}


class Suspect(NamedTuple):
    """A row, or a whole file, that may have raised the error."""

    path: str
    row: int | None
    line: int | None
    fit: Strength
    message: str


@dataclass(frozen=True)
class _Matching(Task):
    clue: Clue

    def result(self, record: Record, row: AnyRow | DraftFinding) -> tuple[Fit | None, Fit | None, bool]:
        """The row's fit by numbers, its fit by what the error quotes, and whether it could be measured."""
        if isinstance(row, DraftFinding):
            return None, None, False
        is_measured = in_items([item for item in row.items if item.grid is None]) is None
        return fit_by_numbers(row, self.clue), fit_by_quote(row, self.clue), is_measured


class _Lengths(Task):
    def result(self, record: Record, row: AnyRow | DraftFinding) -> tuple[int, str] | None:
        """The row's length, as a number and in words."""
        if isinstance(row, DraftFinding) or isinstance(length := total_length(row), Unchecked):
            return None
        visual = sum(item.layout.tokens for item in row.items if item.layout)
        bound = "up to " if length.exact is None else ""
        return length.high, f"{bound}{length.high:,} tokens, {visual:,} of them visual"


class Suspects:
    """The rows that fit an error, the best fit first. `execute` takes an Execution class, a plan and a task."""

    def __init__(self, plan: Plan, clue: Clue, execute: Callable[[Any, Plan, Any], Any]) -> None:
        self._plan, self._clue, self._execute = plan, clue, execute
        self.scanned = self.unmeasured = 0
        self.rows: list[Suspect] = []
        self.others: list[Suspect] = []  # rows with unrelated errors, which are listed if no row fits
        self.totals: Counter[str] = Counter()  # by strength
        for suspect in self._longest() if clue.sort == "memory" else self._find():
            self.totals[suspect.fit] += 1
            if self.totals[suspect.fit] <= _MOST_KEPT:
                (self.others if suspect.fit == "other" else self.rows).append(suspect)
        self.rows.sort(key=lambda suspect: STRENGTHS.index(suspect.fit))
        self.has_faulty_rows = any(self.totals[fit] for fit in ("exact", "batch", "candidate"))

    def _read_all(self, kind: type[Execution], task: Task) -> Any:
        self.execution: Execution = self._execute(kind, self._plan, task)
        self.scanned = sum(file.tally.rows for file in self.execution.files)
        return self.execution

    def _longest(self) -> Iterator[Suspect]:
        entries = self._read_all(Execution, _Lengths()).entries
        self.unmeasured = sum(length is None for *_, length in entries())
        measured = (entry for entry in entries() if entry[3])
        for path, row, line, (_, text) in heapq.nlargest(_FEW, measured, key=lambda entry: entry[3][0]):
            yield Suspect(path, row, line, "longest", text)
        yield from (suspect for suspect in self._by_rules() if suspect.fit == "exact")

    def _find(self) -> Iterable[Suspect]:
        """Match rows by what the error quotes, or else by its numbers, or else by the rules behind its causes."""
        clue = self._clue
        has_numbers = clue.have is not None and clue.need is not None
        if not (has_numbers or clue.file or clue.quotes):
            return self._by_rules()
        entries = self._read_all(Execution, _Matching(clue)).entries
        named = (Suspect(path, row, line, *quoted) for path, row, line, (_, quoted, _) in entries() if quoted)
        if quoted_rows := {one[:2]: one for one in islice(named, _MOST_KEPT)}:
            # Several rows may have that text. Those with a fault are likelier, and their findings say more.
            faulty = [one._replace(fit="exact") for one in self._by_rules() if one[:2] in quoted_rows]
            return faulty or quoted_rows.values()
        if not has_numbers:
            return self._by_rules()
        self.unmeasured = sum(not (fit or is_measured) for *_, (fit, _, is_measured) in entries())
        if any(fit for *_, (fit, _, _) in entries()):
            return (Suspect(path, row, line, *fit) for path, row, line, (fit, _, _) in entries() if fit)
        return [one if one.fit == "candidate" else one._replace(fit="other") for one in islice(self._by_rules(), _FEW)]

    def _by_rules(self) -> Iterator[Suspect]:
        """The findings of the rules behind the error's causes or, if they have none, every error of the scan."""
        scan: Scan = self._read_all(Scan, Lint())
        clue, rules = self._clue, {rule for cause in causes(self._clue) for rule in cause.rules}
        strength: Strength = "candidate" if clue.known and clue.known.elsewhere else "exact"
        # A row with a null or mistyped value is no sample, so the rules that would say more of it never see it.
        may_be_mistyped = clue.sort in ("markers", "rule", "known") and rules & _HIDDEN_BY_INVALID_ROW
        if may_be_mistyped and not any(finding.rule in rules for finding in scan):
            rules, strength = {"invalid-row"}, "candidate"
        reported = {(finding.severity, finding.row is not None) for finding in scan if finding.rule in rules}
        with_warnings = reported and ("error", True) not in reported  # unless a row has an error
        for finding, _, draft, _ in scan.findings_in_context():
            if (finding.severity == "error" or with_warnings) and (finding.rule in rules or not reported):
                row = _row_at(draft.cause_line, finding.path, scan) if draft.cause_line else finding.row
                line, message = draft.cause_line or finding.line, f"{finding.message} [{finding.rule}]"
                yield Suspect(finding.path, row, line, strength if reported else "other", message)


def _row_at(line: int, path: str, scan: Scan) -> int | None:
    """The first row of a file that starts on this line or after it."""
    source = next(file.source for file in scan.files if file.source.path == path)
    return next((row for row, record in enumerate(source.all_rows()) if (record.line or 0) >= line), None)
