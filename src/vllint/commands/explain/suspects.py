"""The rows of a run that fit a training error."""

import heapq
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from vllint.commands.explain.causes import causes
from vllint.commands.explain.clues import Clue
from vllint.commands.explain.matching import STRENGTHS, Fit, Strength, fit, is_quoted
from vllint.commands.measuring import Measuring
from vllint.commands.scan.lint_rows import Lint
from vllint.commands.scan.scan import Scan
from vllint.core.findings import DraftFinding, Finding, Unchecked
from vllint.data.containers.base import NOWHERE
from vllint.engine.execution import Execution
from vllint.engine.plan import Plan
from vllint.measure.length import in_items
from vllint.measure.pack import members_of
from vllint.measure.row import AnyRow
from vllint.measure.totals import total_length

_KEPT, _LONGEST = 1000, 10  # of each strength; and for running out of memory
_LINE = re.compile(r"\bline (\d+)")


class Suspect(NamedTuple):
    path: str
    row: int | None
    line: int | None
    fit: Strength
    message: str


@dataclass(frozen=True)
class Matching(Measuring):
    clue: Clue

    def entry(self, row: AnyRow | DraftFinding) -> tuple[Fit | None, Fit | None, bool]:
        """The fit by numbers, that by what the error quotes, and whether the row could be measured."""
        if isinstance(row, DraftFinding):
            return None, None, False
        is_measured = in_items([item for item in row.items if item.grid is None]) is None
        fits = filter(None, (fit(member, self.clue) for member in members_of(row)))
        return min(fits, key=lambda one: STRENGTHS.index(one[0]), default=None), is_quoted(row, self.clue), is_measured


class Lengths(Measuring):
    def entry(self, row: AnyRow | DraftFinding) -> tuple[int, str] | None:
        if isinstance(row, DraftFinding) or isinstance(length := total_length(row), Unchecked):
            return None
        visual = sum(item.layout.tokens for item in row.items if item.layout)
        return length.high, f"{'up to ' * (length.exact is None)}{length.high:,} tokens, {visual:,} of them visual"


class Suspects:
    def __init__(self, plan: Plan, clue: Clue, execute: Callable[[Any, Plan, Any], Any]) -> None:
        """`execute` takes the class of a run, its plan and its task."""
        self._plan, self._clue, self._execute = plan, clue, execute
        self.scanned = self.unmeasured = 0
        self.rows: list[Suspect] = []
        self.others: list[Suspect] = []  # with errors of their own, where no row fits
        self.totals: Counter[str] = Counter()
        self.last_run: Execution
        for suspect in self._longest() if clue.sort == "memory" else self._find():
            self.totals[suspect.fit] += 1
            if self.totals[suspect.fit] <= _KEPT:
                (self.others if suspect.fit == "other" else self.rows).append(suspect)
        self.rows.sort(key=lambda suspect: STRENGTHS.index(suspect.fit))

    def _run(self, kind: Any, task: Any) -> Any:
        self.last_run = self._execute(kind, replace(self._plan, scratch=tempfile.mkdtemp(dir=self._plan.scratch)), task)
        self.scanned = sum(file.tally.rows for file in self.last_run.files)
        return self.last_run

    def _longest(self) -> Iterator[Suspect]:
        run: Execution = self._run(Execution, Lengths())
        self.unmeasured = sum(length is None for *_, length in run.entries())
        measured = (entry for entry in run.entries() if entry[3])
        for path, row, line, (_, text) in heapq.nlargest(_LONGEST, measured, key=lambda entry: entry[3][0]):
            yield Suspect(path, row, line, "longest", text)
        yield from (one for one in self._by_rules() if one.fit == "exact")

    def _find(self) -> Iterable[Suspect]:
        clue = self._clue
        has_numbers = clue.have is not None and clue.need is not None
        if not (has_numbers or clue.file or clue.quotes):
            return self._by_rules()
        run: Execution = self._run(Execution, Matching(clue))
        named = (Suspect(path, row, line, *quoted) for path, row, line, (_, quoted, _) in run.entries() if quoted)
        if quoted_rows := {one[:2]: one for one in islice(named, _KEPT)}:
            # Of several rows with the same text, those with a fault; and their findings say more.
            faulty = [one._replace(fit="exact") for one in self._by_rules() if one[:2] in quoted_rows]
            return faulty or quoted_rows.values()
        if not has_numbers:
            return self._by_rules()
        self.unmeasured = sum(not (match or is_measured) for *_, (match, _, is_measured) in run.entries())
        if not any(match for *_, (match, _, _) in run.entries()):
            found = islice(self._by_rules(), _LONGEST)
            return [one if one.fit == "candidate" else one._replace(fit="other") for one in found]
        return (Suspect(path, row, line, *match) for path, row, line, (match, _, _) in run.entries() if match)

    def _by_rules(self) -> Iterator[Suspect]:
        """What the rules behind the error's causes find. Failing that, any error."""
        scan: Scan = self._run(Scan, Lint())
        rules = {rule for cause in causes(self._clue) for rule in cause.rules}
        is_open = self._clue.known is not None and bool(self._clue.known.elsewhere)
        strength: Strength = "candidate" if is_open else "exact"
        # A row with a null or mistyped value is no sample, so the rules that would say more of it never see it.
        if not any(one.rule in rules for one in scan) and self._may_be_mistyped(rules):
            rules, strength = {"invalid-row"}, "candidate"
        fits = {(one.severity, one.row is not None) for one in scan if one.rule in rules}
        with_warnings = bool(fits) and ("error", True) not in fits
        for one in scan:
            if (one.severity == "error" or with_warnings) and (one.rule in rules or not fits):
                yield Suspect(
                    one.path, *_place(one, scan), strength if fits else "other", f"{one.message} [{one.rule}]"
                )

    def _may_be_mistyped(self, rules: set[str]) -> bool:
        is_of_loading = self._clue.sort in ("markers", "rule", "known")
        return is_of_loading and not rules.isdisjoint(("marker-count", "turn-order", "missing-media"))


def _place(finding: Finding, scan: Scan) -> tuple[int | None, int | None]:
    """A finding about a whole file's types ends its cause with the line that differs."""
    lines = _LINE.findall(finding.message.partition(", so ")[0]) if finding.row is None else []
    for file in (file for file in scan.files if lines and file.source.path == finding.path):
        records = (one for batch in file.source.all_batches() for one in batch.records if one.start != NOWHERE)
        return next((row for row, one in enumerate(records) if (one.line or 0) >= int(lines[-1])), None), int(lines[-1])
    return finding.row, finding.line
