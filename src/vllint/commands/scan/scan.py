"""A run of the linter: the rows' findings, and then what the dataset rules conclude from all files."""

import heapq
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from vllint.commands.scan.lint_rows import PLACES, FlaggedRow, Lint
from vllint.core.findings import Consequence, DraftFinding, Finding, Tally
from vllint.engine.execution import Execution
from vllint.engine.execution.file_result import FileResult
from vllint.engine.execution.shard import KINDS, Progress, Task, read_spool, write_spool
from vllint.engine.plan import Plan
from vllint.engine.plan.inputs import Input
from vllint.engine.plan.job import Part, is_stream
from vllint.rules import RULES
from vllint.rules.base import Conclusion, NotedFile
from vllint.rules.linter import judged
from vllint.rules.unknown_options import UnknownOptions

PlacedRow = tuple[int | None, int | None, FlaggedRow]  # after its row and line
_Doubted = tuple[str, str, Callable[[Any], bool]]  # a rule, its remedy, and whether a note's repair is unsafe
_ROW = itemgetter(0)


class FindingInContext(NamedTuple):
    """A finding, with what it was made of."""

    finding: Finding
    row: FlaggedRow | None
    draft: DraftFinding
    stands_for_rows: bool = False  # it replaces their findings


class Scan(Execution):
    def __init__(self, plan: Plan, task: Lint = Lint(), progress: Progress | None = None) -> None:  # noqa: B008
        task = replace(task, with_content=plan.reporting.baseline_path is not None)
        super().__init__(plan, task, progress)
        self.task = task
        self.past_limit = Tally()  # what `fix` did to the rows that the trainer never loads
        self._conclusions: dict[FileResult, list[Conclusion]] = {file: [] for file in self.files}
        self._added: dict[FileResult, str] = {}  # a spool of the rows that dataset rules name
        self._doubts: dict[FileResult, list[_Doubted]] = {}
        self._run_dataset_rules()
        # Rows are moved out, so their findings no longer stand.
        self.quarantined = task.quarantines and any(file.tally.leaving_rows for file in self.files)

    def _work(self, task: Lint) -> list[tuple[Part, Task]]:
        inputs = [(part, self._task_for(part.source.path, task)) for part in self.plan.parts]
        return [*inputs, *((part, Lint()) for part in self.plan.eval.others)]

    def _task_for(self, path: str, task: Lint) -> Lint:
        return task.sparing() if task.rewrites != "no" and path in self.plan.eval.untouched else task

    def __iter__(self) -> Iterator[Finding]:
        return (one.finding for one in self.findings_in_context())

    def findings_in_context(self) -> Iterator[FindingInContext]:
        yield from map(FindingInContext, self.about_model, repeat(None), self.about_setup)
        for file in self.files:
            yield from self._about_file(file)
            for row, line, flagged in self.rows(file):
                for draft in () if self.quarantined and flagged.leaves else flagged.standing:
                    yield FindingInContext(
                        draft.placed(file.source.path, row, line, flagged.digest, flagged.id), flagged, draft
                    )

    def replaced(self) -> Iterator[FindingInContext]:
        """The rows' findings that are not shown, because one about their whole file stands for them."""
        for file, conclusions in self._conclusions.items():
            for rule, replaces in ((one.finding.rule, one.replaces) for one in conclusions if one.replaces):
                for row, line, flagged in file.entries():
                    for draft in flagged.findings if rule in flagged.notes else ():
                        if replaces(flagged.notes[rule], draft):
                            yield FindingInContext(draft.placed(file.source.path, row, line), flagged, draft)

    def conclusions(self, file: FileResult) -> list[Conclusion]:
        return self._conclusions[file]

    def rows(self, file: FileResult) -> Iterator[PlacedRow]:
        """The rows that have findings, in file order."""
        replacing = [(one.finding.rule, one.replaces) for one in self._conclusions[file] if one.replaces]
        for row, line, flagged in _merged(file.entries(), read_spool(self._added[file])):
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
        for file in self.other_files:
            for (rule, reason), rows in file.tally.unchecked.items():
                tally.unchecked[rule, f"in the eval set {file.source.path}, {reason}"] += rows
        if self.quarantined:
            staying = Tally()
            for flagged in (flagged for file in self.files for _, _, flagged in self.rows(file)):
                if not flagged.leaves:
                    flagged.count_into(staying)
            tally.trained_rows -= sum(map(self.sound_leavers, self.files))
            tally.quarantined_rows, tally.flagged_rows = tally.leaving_rows, staying.flagged_rows
            tally.failing_rows, tally.fixed_rows, tally.unsafely_fixable_rows = (
                staying.failing_rows,
                staying.fixed_rows,
                0,
            )
            tally.findings.clear()
            tally.findings.update((finding.rule, finding.severity) for finding in self)
        tally.add(self.past_limit)
        return tally

    def sound_leavers(self, file: FileResult) -> int:
        """The rows that are set aside, though the trainer would learn from them."""
        return sum(bool(flagged.aside and not flagged.consequence) for _, _, flagged in self.rows(file))

    @property
    def unrecognised(self) -> list[str]:
        empty = (file.source.path for file in self.other_files if not file.tally.samples)
        return [
            *super().unrecognised,
            *(f"the eval set {path} holds no row with a question or media" for path in empty),
        ]

    def _run_dataset_rules(self) -> None:
        inputs = {one.source.path: one for one in self.plan.inputs}
        for file in self.files:
            self._doubts[file] = [
                (name, doubt.remedy, doubt.judge(self._noted(file, inputs[file.source.path], name)))
                for name, rule in RULES.items()
                if rule.repair and (doubt := rule.repair.doubt) and next(file.entries(name), None)
            ]
        folder = tempfile.mkdtemp(dir=self.plan.scratch)
        spools = {file: os.path.join(folder, str(index)) for index, file in enumerate(self.files)}
        for name, rule in reversed(RULES.items()):  # a later rule may explain what an earlier one finds, so it leads
            if rule.dataset is None:
                continue
            chosen = {file.source.path: file for file in self.files if name in file.session.rules}
            noted = [self._noted(file, inputs[path], name) for path, file in chosen.items()]
            if noted and rule.dataset.takes_eval:
                noted += [self._noted(file, None, name) for file in self.other_files]
                self._note_absent_eval(name, noted)
            for path, group in groupby(rule.dataset.finish(noted) if noted else (), lambda one: one.file.source.path):
                file = chosen[path]
                doubts = UnknownOptions.of(
                    file.session.trainer
                )  # the settings that they are about are listed as not checked
                sure = (one for one in group if not doubts.about(name, one.finding))
                found = (one._replace(finding=judged(rule, one.finding, file.session.model)) for one in sure)
                if rule.dataset.in_order:
                    write_spool(f"{spools[file]}.{name}", ((one.row, one.finding) for one in found))
                else:
                    self._conclusions[file] += found
        for file, conclusions in self._conclusions.items():
            self._added[file] = spools[file]
            write_spool(spools[file], self._on_rows(file, spools[file]))
            if os.path.getsize(spools[file]) or self._doubts[file] or any(one.replaces for one in conclusions):
                self._count_again(file)
            for whole in self._about_file(file):
                file.tally.note_whole(whole.finding)

    def _note_absent_eval(self, rule: str, noted: list[NotedFile]) -> None:
        reasons = [f"the eval set can't be read ({why})" for why in self.plan.eval.absent]
        training = [file for file in noted if not file.is_eval]
        if not training:
            reasons.append("every input is an eval set")
        elif len(training) == len(noted) and not reasons:
            reasons.append("there is no eval set; name one with --eval")
        for file in training or noted:
            file.tally.unchecked.update({(rule, reason): file.tally.samples for reason in reasons})

    def _on_rows(self, file: FileResult, spool: str) -> Iterator[PlacedRow]:
        """The rows that a dataset rule names are read again, for their place and their fingerprint."""
        few = sorted(((one.row, one.finding) for one in self._conclusions[file] if one.row is not None), key=_ROW)
        many = (read_spool(f"{spool}.{name}") for name, rule in RULES.items() if rule.dataset and rule.dataset.in_order)
        findings: list[DraftFinding] = []

        def wanted() -> Iterator[int]:
            for row, group in groupby(heapq.merge(few, *many, key=_ROW), _ROW):
                findings[:] = [finding for _, finding in group]
                yield row

        task = self._task_for(file.source.path, self.task)
        found: Iterator[PlacedRow] = (
            _picked(file.entries(PLACES), wanted())
            if is_stream(file.source) and next(file.entries(PLACES), None)
            else ((row, line, task.flagged(record, [], {})) for row, line, record in file.records_in_order(wanted()))
        )
        for row, line, flagged in found:
            is_surplus = task.unsafe and any(RULES[one.rule].sets_aside for one in findings)
            yield row, line, flagged.with_more(findings, aside=is_surplus or None)

    def _count_again(self, file: FileResult) -> None:
        tally, consequences = file.tally, Counter[tuple[Consequence, str]]()
        tally.forget_findings()
        for _, _, flagged in self.rows(file):
            flagged.count_into(tally)
            consequences.update([flagged.consequence] if flagged.consequence else [])
        consequences.subtract(
            flagged.consequence for _, _, flagged in file.entries() if flagged.consequence
        )  # leaves the withdrawn repairs
        tally.consequences += consequences
        tally.trained_rows -= consequences.total()

    def _about_file(self, file: FileResult) -> list[FindingInContext]:
        wholes = (one for one in self._conclusions[file] if one.row is None)
        return [
            FindingInContext(one.finding.placed(file.source.path), None, one.finding, bool(one.replaces))
            for one in wholes
        ]

    def _noted(self, file: FileResult, found: Input | None, rule: str) -> NotedFile:
        """An eval set that is only compared with is no input."""
        notes, kinds = partial(file.entries, rule), partial(file.entries, KINDS)
        listed, sets = found and found.listed, self.plan.eval
        is_training = listed is not None and listed.is_training and self.plan.is_whole
        place = (found and found.dataset) or file.source.path, listed is not None, is_training
        is_eval = found is None or (sets.compared and file.source.path in sets.inputs)
        sampler = self.plan.train.sampler if self.plan.train else None
        again = is_eval, file.measured, self.plan.scratch
        return NotedFile(
            file.source, file.context, file.tally, sorted(file.oddities), notes, *place, kinds, *again, sampler
        )


def _unsafe(finding: DraftFinding, rule: str, remedy: str) -> DraftFinding:
    """A row is repaired whole or not at all, so this goes for its other findings too."""
    if finding.fix is None:
        return finding
    return finding._replace(fix="unsafe", remedy=remedy if finding.rule == rule else finding.remedy)


def _picked(rows: Iterator[PlacedRow], wanted: Iterator[int]) -> Iterator[PlacedRow]:
    for number in wanted:
        yield from islice((placed for placed in rows if placed[0] == number), 1)


def _merged(rows: Iterable[PlacedRow], added: Iterator[PlacedRow]) -> Iterator[PlacedRow]:
    other = next(added, None)
    for row, line, flagged in rows:
        while other and row is not None and (other[0] or 0) <= row:
            if other[0] == row:
                flagged = flagged.with_more(other[2].findings, other[2].aside)
            else:
                yield other
            other = next(added, None)
        yield row, line, flagged
    yield from chain([other] if other else [], added)
