"""One run of a plan. Its findings stay on disk for as long as the plan lasts."""

from collections.abc import Iterable, Iterator
from typing import Any

from vllint.findings import Finding, Tally
from vllint.pipeline.executors import run_parts
from vllint.pipeline.job import Session, session_for
from vllint.pipeline.plan import Plan
from vllint.pipeline.reduce import FileResult
from vllint.pipeline.results import row_finding
from vllint.pipeline.shard import Progress
from vllint.pipeline.sketch import sketches
from vllint.report import Report
from vllint.rules import RULES
from vllint.rules.linter import setup_hits


class Run:
    def __init__(self, plan: Plan, progress: Progress | None = None) -> None:
        self.plan = plan
        self.task = plan.task
        for job in dict.fromkeys(part.job for part in plan.parts):
            session_for(job)  # a bad model or setting fails here, before any row is read
        results = run_parts(plan.parts, plan.settings, plan.scratch, progress)
        self.files = [FileResult(part, shards) for part, shards in zip(plan.parts, results, strict=True)]
        self._setups = list({file.session.job: file for file in self.files}.values())
        self.about_model: list[Finding] = []
        for file in self._setups:
            for hit in setup_hits(file.context, file.session.rules):
                if (finding := row_finding(hit).placed(file.session.model.name, None, None)) not in self.about_model:
                    self.about_model.append(finding)
        self.quarantined = False  # failing rows were moved out, so their findings no longer stand

    def __iter__(self) -> Iterator[Finding]:
        yield from self.about_model
        for file in self.files:
            yield from file.whole
            for result in file.rows():
                for finding in () if self.quarantined and result.fails else result.standing:
                    yield finding.placed(file.source.path, result.row, result.line, result.digest)

    def table(self) -> Iterator[tuple[str, int | None, int | None, Any]]:
        """For a task that gives an entry for each row: its path, row, line and entry."""
        for file in self.files:
            for (row, line, entry), rows_before, lines_before in file.entries():
                yield file.source.path, None if row is None else row + rows_before, line and line + lines_before, entry

    @property
    def notices(self) -> list[str]:
        return [*self.plan.notices, *dict.fromkeys(text for file in self._setups for text in notices(file.session))]

    def report(self) -> Report:
        plan, tally = self.plan, Tally()
        for file in self.files:
            tally.add(file.tally)
        for finding in self.about_model:
            tally.note_whole(finding)
        if self.quarantined:
            tally.quarantined_rows, tally.flagged_rows = tally.failing_rows, tally.flagged_rows - tally.failing_rows
            tally.failing_rows = tally.unsafely_fixable_rows = 0
            tally.findings.clear()
            tally.findings.update((finding.rule, finding.severity) for finding in self)
        sessions = [file.session for file in self._setups]
        limits = {file.context.max_length for file in self._setups}
        return Report(
            findings=self,
            tally=tally,
            paths=[file.source.path for file in self.files],
            model=_joined(session.model.name for session in sessions),
            model_guessed=any(session.model.guessed for session in sessions),
            engine=_joined(map(_engine_of, sessions)),
            trainer=_joined(session.trainer.name for session in sessions),
            max_length=limits.pop() if len(limits) == 1 else None,
            rules=[name for name in RULES if any(name in session.rules for session in sessions)],
            reporting=plan.reporting,
            failures=[f"{file.source.path} {file.failure}" for file in self.files if file.failure],
            notices=self.notices,
            origins=plan.origins,
            absent=plan.absent,
            passed_over=plan.passed_over,
            fixing=self.task in ("fix", "diff"),
            sketcher=lambda wanted: sketches(self.files, wanted),
        )


def _engine_of(session: Session) -> str:
    return "fast" if session.settings.engine != "processor" and session.model.family.measures("image") else "processor"


def _joined(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def notices(session: Session) -> list[str]:
    model = session.model
    found = session.trainer.notices(model.family)
    if model.guessed:
        why = "which fits the stored grids" if model.confirmed else "the default"
        found.insert(0, f"no --model given; assuming {model.name}, {why}")
    return found
