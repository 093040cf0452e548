"""Join one file's shards: renumber the rows, add the tallies, and run the whole-dataset rules."""

from collections.abc import Iterator
from typing import Any

from vllint.findings import Finding, Tally
from vllint.measure.measurement import Context
from vllint.pipeline import spool
from vllint.pipeline.job import Part, session_for
from vllint.pipeline.results import RowResult, ShardResult, row_finding
from vllint.pipeline.tables import TABLES
from vllint.rules import RULES
from vllint.rules.base import Problem
from vllint.rules.dataset.file_encoding import check_file
from vllint.rules.dataset.mixed_schema import Schema, check_schema
from vllint.rules.dataset.setting_mismatch import LEAST_ROWS, Diagnosis, Evidence, diagnose
from vllint.rules.linter import judge
from vllint.sources.base import NOWHERE, Record, reading
from vllint.sources.jsonl import JsonLines


class FileResult:
    def __init__(self, part: Part, shards: list[ShardResult]) -> None:
        self.source = part.source
        self._shards = shards
        self.session = session = session_for(part.job)
        self.tally = Tally()
        for shard in shards:
            self.tally.add(shard.tally)
        self.relative_path = next((shard.relative_path for shard in shards if shard.relative_path), None)
        self.whole: list[Finding] = []  # about the file, not a row
        self._diagnoses: list[Diagnosis] = []
        if session.job.task not in TABLES:
            self._weigh_settings()
            self._check_whole_file()

    @property
    def context(self) -> Context:
        return self.session.linter(self.source).context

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

    def records(self, wanted: set[int]) -> Iterator[tuple[int, Record]]:
        """Those rows, read again. Shards that hold none of them are not opened."""
        first = 0
        for result in self._shards:
            last = max((row for row in wanted if first <= row < first + result.tally.rows), default=-1)
            number = first
            with reading(self.source):
                for batch in result.shard.batches() if last >= 0 else ():
                    for record in (record for record in batch.records if record.start != NOWHERE):
                        if number in wanted:
                            yield number, record
                        number += 1
                    if (number := number + batch.lost) > last:
                        break
            first += result.tally.rows

    def _weigh_settings(self) -> None:
        if sum(shard.blamed_rows for shard in self._shards) < LEAST_ROWS:
            return

        def evidence() -> Iterator[Evidence]:
            return (Evidence(*entry) for shard in self._shards for entry in spool.read(shard.evidence_spool))

        self._diagnoses = list(diagnose(evidence, self.context))
        if self._diagnoses:
            self.tally.forget_findings()
            for result in self.rows():
                result.count_into(self.tally)

    def _without_explained(self, result: RowResult) -> RowResult:
        for diagnosis in self._diagnoses:
            others = [f for f in result.findings if not (f.by_setting and f.rule in diagnosis.replaces)]
            if len(others) < len(result.findings) and diagnosis.explains(Evidence(*result.evidence or ())):
                # The data is not at fault, so the row is left as it is.
                result = result._replace(findings=[finding.unfixed() for finding in others], repair=None)
        return result

    def _check_whole_file(self) -> None:
        trainer, schema, lines = self.session.trainer, Schema(), 0
        for shard in self._shards:
            schema.add(shard.schema, lines)
            lines += shard.lines
        oddities = sorted({oddity for shard in self._shards for oddity in shard.oddities})
        problems = [("setting-mismatch", diagnosis.problem) for diagnosis in self._diagnoses]
        problems += [("file-encoding", problem) for problem in check_file(oddities, trainer)]
        in_pieces = isinstance(self.source, JsonLines)
        problems += [("mixed-schema", problem) for problem in check_schema(schema, trainer, in_pieces)]
        if not self.tally.rows:
            problems.append(("invalid-row", Problem("the file holds no rows", remedy="Check the path and the export.")))
        for name, problem in problems:
            if name in self.session.rules:
                finding = row_finding(judge(RULES[name], problem, self.session.model))
                self.whole.append(finding.placed(self.source.path, None, None))
                self.tally.note_whole(self.whole[-1])
