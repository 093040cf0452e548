"""The rows of a run that fit a training error."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllint.commands.count import Measuring
from vllint.commands.scan import Scan
from vllint.explain.causes import causes
from vllint.explain.clues import Clue
from vllint.explain.matching import STRENGTHS, Fit, Strength, fit
from vllint.findings import DraftFinding
from vllint.measure.row import AnyRow
from vllint.measure.unmeasured import in_items
from vllint.runner import Run

_KEPT = 1000  # of each strength


class Suspect(NamedTuple):
    path: str
    row: int | None
    line: int | None
    fit: Strength
    message: str


@dataclass
class Suspects:
    scanned: int
    unmeasured: int = 0
    rows: list[Suspect] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Matching(Measuring):
    clue: Clue

    def entry(self, row: AnyRow | DraftFinding) -> tuple[Fit | None, bool]:
        """The fit, and whether the row could be measured."""
        if isinstance(row, DraftFinding):
            return None, False
        return fit(row, self.clue), in_items([item for item in row.items if item.grid is None]) is None


def suspects(run: Run, clue: Clue) -> Suspects:
    found = Suspects(sum(file.tally.rows for file in run.files))
    for suspect in _candidates(run, clue, found):
        found.totals[suspect.fit] += 1
        if found.totals[suspect.fit] <= _KEPT:
            found.rows.append(suspect)
    found.rows.sort(key=lambda suspect: STRENGTHS.index(suspect.fit))
    return found


def _candidates(run: Run, clue: Clue, found: Suspects) -> Iterator[Suspect]:
    if isinstance(run, Scan):  # the error has no numbers, so the rules behind its causes name the rows
        rules = {rule for cause in causes(clue) for rule in cause.rules}
        for finding in run:
            if finding.rule in rules and finding.row is not None:
                yield Suspect(finding.path, finding.row, finding.line, "exact", f"{finding.message} [{finding.rule}]")
        return
    for path, row, line, (match, is_measured) in run.entries():
        if match is not None:
            yield Suspect(path, row, line, *match)
        found.unmeasured += match is None and not is_measured
