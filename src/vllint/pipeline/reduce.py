"""Join one file's shards: renumber the rows, add the tallies, and run the whole-dataset rules."""

from collections.abc import Iterator
from typing import Any

from vllint.findings import Finding, Tally
from vllint.pipeline import spool
from vllint.pipeline.job import Session
from vllint.pipeline.results import RowResult, ShardResult, row_finding
from vllint.rules import RULES
from vllint.rules.base import Problem
from vllint.rules.dataset.file_encoding import check_file
from vllint.rules.dataset.mixed_schema import Schema, check_schema
from vllint.rules.dataset.setting_mismatch import LEAST_ROWS, Diagnosis, Evidence, diagnose
from vllint.rules.linter import judge
from vllint.sources.base import Source
from vllint.sources.jsonl import JsonLines


class FileResult:
    def __init__(self, source: Source, shards: list[ShardResult], session: Session) -> None:
        self.source = source
        self._shards = shards
        self._session = session
        self.tally = Tally()
        for shard in shards:
            self.tally.add(shard.tally)
        self.relative_path = next((shard.relative_path for shard in shards if shard.relative_path), None)
        self.whole: list[Finding] = []  # about the file, not a row
        self._diagnoses: list[Diagnosis] = []
        if session.job.task != "count":
            self._weigh_settings()
            self._check_whole_file()

    @property
    def failure(self) -> str | None:
        """Why the file can't be said to have been scanned."""
        if self.tally.samples:
            return None
        return "holds no row that is a training sample" if self.tally.rows else "holds no rows"

    def entries(self) -> Iterator[tuple[Any, int, int]]:
        """Each spooled entry, with the rows and lines that come before its shard."""
        rows = lines = 0
        for shard in self._shards:
            for entry in spool.read(shard.spool):
                yield entry, rows, lines
            rows, lines = rows + shard.tally.rows, lines + shard.lines

    def rows(self) -> Iterator[RowResult]:
        """The rows that have findings, in file order."""
        for entry in self.entries():
            result = RowResult.unpacked(*entry)
            yield self._without_explained(result) if self._diagnoses else result

    def findings(self) -> Iterator[Finding]:
        yield from self.whole
        for result in self.rows():
            for finding in result.standing:
                yield finding.placed(self.source.path, result.row, result.line)

    def _weigh_settings(self) -> None:
        if sum(shard.blamed_rows for shard in self._shards) < LEAST_ROWS:
            return

        def evidence() -> Iterator[Evidence]:
            return (Evidence(*entry) for shard in self._shards for entry in spool.read(shard.evidence_spool))

        self._diagnoses = list(diagnose(evidence, self._session.linter(self.source.path).context))
        if self._diagnoses:
            old = self.tally
            self.tally = Tally(old.rows, old.samples, old.images, old.videos, old.trained_rows, unchecked=old.unchecked)
            for result in self.rows():
                result.count_into(self.tally)

    def _without_explained(self, result: RowResult) -> RowResult:
        for diagnosis in self._diagnoses:
            others = [f for f in result.findings if not (f.by_setting and f.rule in diagnosis.replaces)]
            if len(others) < len(result.findings) and diagnosis.explains(Evidence(*result.evidence or ())):
                # The data is not at fault, so the row is left as it is.
                left = [f._replace(fix=None, remedy=RULES[f.rule].remedy) if f.fix else f for f in others]
                result = result._replace(findings=left, repair=None)
        return result

    def _check_whole_file(self) -> None:
        trainer, schema, lines = self._session.trainer, Schema(), 0
        for shard in self._shards:
            schema.add(shard.schema, lines)
            lines += shard.lines
        problems = [("setting-mismatch", diagnosis.problem) for diagnosis in self._diagnoses]
        problems += [("file-encoding", problem) for problem in check_file(self.source, trainer)]
        in_pieces = isinstance(self.source, JsonLines)
        problems += [("mixed-schema", problem) for problem in check_schema(schema, trainer, in_pieces)]
        if not self.tally.rows:
            problems.append(("invalid-row", Problem("the file holds no rows", remedy="Check the path and the export.")))
        for name, problem in problems:
            if name in self._session.rules:
                finding = row_finding(judge(RULES[name], problem, self._session.model))
                self.whole.append(finding.placed(self.source.path, None, None))
                self.tally.findings[finding.rule, finding.severity] += 1
