"""The rows of a run that fit a training error."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from vllint.commands.count import Measuring
from vllint.commands.scan import Scan
from vllint.explain.causes import causes
from vllint.explain.clues import Clue
from vllint.explain.matching import STRENGTHS, Fit, Strength, fit
from vllint.findings import DraftFinding
from vllint.measure.length import in_items
from vllint.measure.row import AnyRow
from vllint.runner import Run

_KEPT = 1000  # of each strength


class Suspect(NamedTuple):
    path: str
    row: int | None
    line: int | None
    fit: Strength
    message: str


@dataclass(frozen=True)
class Matching(Measuring):
    clue: Clue

    def entry(self, row: AnyRow | DraftFinding) -> tuple[Fit | None, bool]:
        """The fit, and whether the row could be measured."""
        if isinstance(row, DraftFinding):
            return None, False
        return fit(row, self.clue), in_items([item for item in row.items if item.grid is None]) is None


class Suspects:
    def __init__(self, run: Run, clue: Clue) -> None:
        self.scanned, self.unmeasured = sum(file.tally.rows for file in run.files), 0
        self.rows: list[Suspect] = []
        self.totals: Counter[str] = Counter()
        if isinstance(run, Scan):  # the error has no numbers, so the rules behind its causes name the rows
            rules = {rule for cause in causes(clue) for rule in cause.rules}
            for one in run:
                if one.rule in rules and one.row is not None:
                    self._add(Suspect(one.path, one.row, one.line, "exact", f"{one.message} [{one.rule}]"))
        else:
            for path, row, line, (match, is_measured) in run.entries():
                if match is not None:
                    self._add(Suspect(path, row, line, *match))
                self.unmeasured += match is None and not is_measured
        self.rows.sort(key=lambda suspect: STRENGTHS.index(suspect.fit))

    def _add(self, suspect: Suspect) -> None:
        self.totals[suspect.fit] += 1
        if self.totals[suspect.fit] <= _KEPT:
            self.rows.append(suspect)
