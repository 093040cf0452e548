"""One run over some sources. Its findings stay on disk for as long as the `with` block lasts."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllint.findings import Finding, Tally
from vllint.pipeline.counting import Count
from vllint.pipeline.executors import run_sources
from vllint.pipeline.job import Job, Session, session_for
from vllint.pipeline.reduce import FileResult
from vllint.pipeline.results import row_finding
from vllint.pipeline.shard import Progress
from vllint.report import Report
from vllint.rules.linter import setup_hits
from vllint.sources.base import Source


class Run:
    def __init__(self, session: Session, files: list[FileResult]) -> None:
        self.session = session
        self.files = files
        hits = setup_hits(session.linter(files[0].source.path).context, session.rules)
        self.about_model = [row_finding(hit).placed(session.model.name, None, None) for hit in hits]
        self.quarantined = False  # failing rows were moved out, so their findings no longer stand

    def __iter__(self) -> Iterator[Finding]:
        yield from self.about_model
        for file in self.files:
            if not self.quarantined:
                yield from file.findings()
                continue
            yield from file.whole
            for result in file.rows():
                for finding in () if result.fails else result.standing:
                    yield finding.placed(file.source.path, result.row, result.line)

    def report(self) -> Report:
        session, tally = self.session, Tally()
        for file in self.files:
            tally.add(file.tally)
        tally.findings.update((finding.rule, finding.severity) for finding in self.about_model)
        if self.quarantined:
            tally.quarantined_rows, tally.failing_rows, tally.unsafely_fixable_rows = tally.failing_rows, 0, 0
            tally.findings.clear()
            tally.findings.update((finding.rule, finding.severity) for finding in self)
        return Report(
            findings=self,
            tally=tally,
            paths=[file.source.path for file in self.files],
            model=session.model.name,
            model_guessed=session.model.guessed,
            engine=session.settings.engine or "fast",
            trainer=session.trainer.name,
            rules=list(session.rules),
            failures=[f"{file.source.path} {file.failure}" for file in self.files if file.failure],
            notices=notices(session),
            fixing=session.job.task == "fix",
        )

    def counts(self) -> Iterator[dict[str, Any]]:
        for file in self.files:
            for (row, *values), rows_before, _ in file.entries():
                count = Count(*values)
                number = None if row is None else row + rows_before
                line = {"path": file.source.path, "row": number, "length": count.length, "media": count.media}
                yield line if count.error is None else line | {"error": count.error}


def notices(session: Session) -> list[str]:
    model = session.model
    found = model.family.ignored_settings(session.settings) + session.trainer.notices(model.family)
    if model.guessed:
        why = "which fits the stored grids" if model.confirmed else "the default"
        found.insert(0, f"no --model given; assuming {model.name}, {why}")
    return found


@contextmanager
def run(job: Job, sources: list[Source], progress: Progress | None = None) -> Iterator[Run]:
    session = session_for(job)
    try:
        with tempfile.TemporaryDirectory(prefix="vllint-") as folder:
            results = run_sources(job, sources, folder, progress)
            yield Run(
                session, [FileResult(source, shards, session) for source, shards in zip(sources, results, strict=True)]
            )
    finally:
        session_for.cache_clear()
