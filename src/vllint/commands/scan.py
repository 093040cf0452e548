"""A run of the linter: the rows' findings, and then what the dataset rules conclude from all files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from vllint.commands.lint_rows import FlaggedRow, Lint
from vllint.findings import DraftFinding, Fate, Finding, Tally
from vllint.plan import Plan
from vllint.plan.inputs import Input
from vllint.rules import RULES
from vllint.rules.base import Conclusion, NotedFile
from vllint.rules.linter import judged
from vllint.runner import Run
from vllint.runner.file_result import FileResult
from vllint.runner.shard import KINDS, Progress

PlacedRow = tuple[int | None, int | None, FlaggedRow]  # after its row and line
_Doubted = tuple[str, str, Callable[[Any], bool]]  # a rule, its remedy, and whether a note's repair is unsafe


class Sighting(NamedTuple):
    """A finding, with what it was made of if it is on a row."""

    finding: Finding
    row: FlaggedRow | None = None
    draft: DraftFinding | None = None
    stands_for_rows: bool = False  # it replaces their findings


class Scan(Run):
    def __init__(self, plan: Plan, task: Lint = Lint(), progress: Progress | None = None) -> None:  # noqa: B008
        task = replace(task, with_content=plan.reporting.baseline_path is not None)
        super().__init__(plan, task, progress)
        self.task = task
        self.quarantined = False  # failing rows were moved out, so their findings no longer stand
        self._conclusions: dict[FileResult, list[Conclusion]] = {file: [] for file in self.files}
        self._added: dict[FileResult, list[PlacedRow]] = {}
        self._doubts: dict[FileResult, list[_Doubted]] = {}
        self._run_dataset_rules()

    def __iter__(self) -> Iterator[Finding]:
        return (one.finding for one in self.sightings())

    def sightings(self) -> Iterator[Sighting]:
        yield from map(Sighting, self.about_model)
        for file in self.files:
            yield from self._about_file(file)
            for row, line, flagged in self.rows(file):
                for draft in () if self.quarantined and flagged.fails else flagged.standing:
                    yield Sighting(
                        draft.placed(file.source.path, row, line, flagged.digest, flagged.id), flagged, draft
                    )

    def replaced(self) -> Iterator[Sighting]:
        """The rows' findings that are not shown, because one about their whole file stands for them."""
        for file, conclusions in self._conclusions.items():
            for rule, replaces in ((one.finding.rule, one.replaces) for one in conclusions if one.replaces):
                for row, line, flagged in file.entries():
                    for draft in flagged.findings if rule in flagged.notes else ():
                        if replaces(flagged.notes[rule], draft):
                            yield Sighting(draft.placed(file.source.path, row, line), flagged, draft)

    def conclusions(self, file: FileResult) -> list[Conclusion]:
        return self._conclusions[file]

    def rows(self, file: FileResult) -> Iterator[PlacedRow]:
        """The rows that have findings, in file order."""
        replacing = [(one.finding.rule, one.replaces) for one in self._conclusions[file] if one.replaces]
        for row, line, flagged in _merged(file.entries(), self._added.get(file, [])):
            for rule, remedy, is_doubted in self._doubts[file]:
                if rule in flagged.notes and is_doubted(flagged.notes[rule]):
                    flagged = flagged._replace(findings=[_unsafe(one, rule, remedy) for one in flagged.findings])
                    flagged = flagged if self.task.unsafe else flagged.left_as_it_is()
            for rule, replaces in replacing:
                note = flagged.notes.get(rule)
                others = [one for one in flagged.findings if note is None or not replaces(note, one)]
                if len(others) < len(flagged.findings):  # the data is not at fault, so the row is left as it is
                    flagged = flagged._replace(findings=[one._replace(fix=None) for one in others]).left_as_it_is()
            yield row, line, flagged

    @property
    def rule_names(self) -> list[str]:
        chosen = {name for file in self.one_of_each_job for name in file.session.rules}
        chosen |= {finding.rule for finding in self.about_model}
        return [name for name, rule in RULES.items() if name in chosen and not rule.needs_trainer]

    @property
    def dry_run(self) -> dict[str, Any] | None:
        """What the real trainer was asked, if it was."""
        return None

    def total(self) -> Tally:
        tally = Tally()
        for file in self.files:
            tally.add(file.tally)
        for finding in self.about_model:
            tally.note_whole(finding)
        if self.quarantined:
            tally.quarantined_rows, tally.flagged_rows = tally.failing_rows, tally.flagged_rows - tally.failing_rows
            tally.failing_rows = tally.unsafely_fixable_rows = 0
            tally.findings.clear()
            tally.findings.update((finding.rule, finding.severity) for finding in self)
        return tally

    def _run_dataset_rules(self) -> None:
        inputs = {one.source.path: one for one in self.plan.inputs}
        for file in self.files:
            self._doubts[file] = [
                (name, doubt.remedy, doubt.judge(self._noted(file, inputs[file.source.path], name)))
                for name, rule in RULES.items()
                if rule.repair and (doubt := rule.repair.doubt) and next(file.entries(name), None)
            ]
        for name, rule in reversed(RULES.items()):  # a later rule may explain what an earlier one finds, so it leads
            if rule.dataset is None:
                continue
            chosen = {file.source.path: file for file in self.files if name in file.session.rules}
            noted = [self._noted(file, inputs[path], name) for path, file in chosen.items()]
            for conclusion in rule.dataset.finish(noted) if noted else ():
                file = chosen[conclusion.file.source.path]
                finding = judged(rule, conclusion.finding, file.session.model)
                self._conclusions[file].append(conclusion._replace(finding=finding))
        for file, conclusions in self._conclusions.items():
            self._added[file] = list(_on_rows(file, conclusions, self.task))
            if self._added[file] or self._doubts[file] or any(one.replaces for one in conclusions):
                self._count_again(file)
            for whole in self._about_file(file):
                file.tally.note_whole(whole.finding)

    def _count_again(self, file: FileResult) -> None:
        tally, fates = file.tally, Counter[tuple[Fate, str]]()
        tally.forget_findings()
        for _, _, flagged in self.rows(file):
            flagged.count_into(tally)
            fates.update([flagged.fate] if flagged.fate else [])
        fates.subtract(flagged.fate for _, _, flagged in file.entries() if flagged.fate)  # leaves the withdrawn repairs
        tally.fates += fates
        tally.trained_rows -= fates.total()

    def _about_file(self, file: FileResult) -> list[Sighting]:
        wholes = (one for one in self._conclusions[file] if one.row is None)
        return [Sighting(one.finding.placed(file.source.path), stands_for_rows=bool(one.replaces)) for one in wholes]

    def _noted(self, file: FileResult, found: Input, rule: str) -> NotedFile:
        notes, kinds = partial(file.entries, rule), partial(file.entries, KINDS)
        is_training = found.listed is not None and found.listed.is_training and self.plan.is_whole
        place = found.dataset or file.source.path, found.listed is not None, is_training
        return NotedFile(file.source, file.context, file.tally, sorted(file.oddities), notes, *place, kinds)


def _unsafe(finding: DraftFinding, rule: str, remedy: str) -> DraftFinding:
    """A row is repaired whole or not at all, so this goes for its other findings too."""
    if finding.fix is None:
        return finding
    return finding._replace(fix="unsafe", remedy=remedy if finding.rule == rule else finding.remedy)


def _on_rows(file: FileResult, conclusions: list[Conclusion], task: Lint) -> Iterator[PlacedRow]:
    """The rows that a dataset rule names are read again, for their place and their fingerprint."""
    findings: dict[int, list[DraftFinding]] = {}
    for one in conclusions:
        if one.row is not None:
            findings.setdefault(one.row, []).append(one.finding)
    for row, line, record in file.records(findings):
        yield row, line, task.flagged(record, findings[row], {})


def _merged(rows: Iterable[PlacedRow], added: list[PlacedRow]) -> Iterator[PlacedRow]:
    waiting = added[::-1]
    for row, line, flagged in rows:
        while waiting and row is not None and (waiting[-1][0] or 0) <= row:
            other = waiting.pop()
            if other[0] != row:
                yield other
                continue
            more, rewrite = other[2].findings, flagged.rewrite
            rewrite = rewrite and rewrite._replace(remaining=rewrite.remaining + more)
            flagged = flagged._replace(findings=flagged.findings + more, rewrite=rewrite)
        yield row, line, flagged
    yield from reversed(waiting)
