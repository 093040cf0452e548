"""The one routine that scans one shard, in whichever process it is called."""

from collections.abc import Callable
from typing import Any

from vllint import repairs
from vllint.dialects.sample import ChatSample
from vllint.measure.measurement import AnyRow
from vllint.media.library import relative_paths
from vllint.pipeline import spool
from vllint.pipeline.counting import count_record
from vllint.pipeline.job import Job, session_for
from vllint.pipeline.plan import reading
from vllint.pipeline.results import Repair, RowFinding, RowResult, ShardResult, row_finding
from vllint.rules.base import Problem
from vllint.rules.dataset.setting_mismatch import evidence
from vllint.rules.linter import Outcome
from vllint.sources.base import NOWHERE, Batch, Record, Shard

Progress = Callable[[int, int], None]  # bytes and rows just done


def run_shard(job: Job, shard: Shard, spool_path: str, progress: Progress | None = None) -> ShardResult:
    scan = _ShardScan(job, shard, spool_path)
    with reading(shard.source):
        for batch in shard.batches():
            if job.task == "count":
                scan.count(batch)
            else:
                scan.lint(batch)
            scan.result.lines += batch.lines
            if progress is not None:
                progress(batch.size, len(batch.records))
    return scan.result


class _ShardScan:
    def __init__(self, job: Job, shard: Shard, spool_path: str) -> None:
        self.job = job
        self.source = shard.source
        self.linter = session_for(job).linter(shard.source.path)
        self.view = session_for(job).view
        self.result = ShardResult(spool_path)

    def count(self, batch: Batch) -> None:
        tally, entries = self.result.tally, []
        for record in batch.records:
            count = count_record(record, self.view, self.linter.context)
            entries.append((None if record.start == NOWHERE else tally.rows, *count))
            tally.rows += record.start != NOWHERE
            tally.samples += count.is_sample
            tally.failing_rows += count.at_fault
        spool.append(self.result.spool, entries)

    def lint(self, batch: Batch) -> None:
        results: list[Any] = []
        evidences: list[Any] = []
        for record in batch.records:
            self._lint_record(record, results, evidences)
        spool.append(self.result.spool, results)
        spool.append(self.result.evidence_spool, evidences)

    def _lint_record(self, record: Record, results: list[Any], evidences: list[Any]) -> None:
        linter, tally = self.linter, self.result.tally
        number = None if record.start == NOWHERE else tally.rows
        tally.rows += number is not None
        value = self.view.of(record.value)
        outcome = linter.lint(value) if record.error is None else linter.unreadable(Problem(record.error))
        seen = None
        if outcome.row is not None:
            self._count_sample(outcome.row, record)
            if outcome.row.items and "setting-mismatch" in linter.rules:
                blamed = [hit.rule.name for hit in outcome.hits if hit.problem.by_setting and hit.severity == "error"]
                self.result.blamed_rows += bool(blamed)
                seen = tuple(evidence(outcome.row, tuple(blamed)))
                evidences.append(seen)
        if outcome.hits:
            options = repairs.options(linter, outcome)
            findings = self._findings(record, outcome, options)
            repair = None
            chosen = options and (options.unsafe if self.job.unsafe and options.unsafe.row else options.safe)
            if self.job.task == "fix" and chosen and chosen.row is not None:
                outcome = chosen.outcome
                remaining = self._findings(record, outcome, repairs.options(linter, outcome))
                content = self.source.encode(record, self.view.restore(record.value, value, chosen.row))
                repair = Repair(record.raw, content, "; ".join(chosen.notes), remaining)
            result = RowResult(number, record.line, record.start, record.stop, findings, seen, repair)
            result.count_into(tally)
            results.append(result.packed())
        tally.trained_rows += outcome.is_trained
        for reason in outcome.unchecked:
            tally.unchecked[reason] += 1

    def _findings(self, record: Record, outcome: Outcome, options: repairs.Options | None) -> list[RowFinding]:
        findings = (row_finding(hit, options) for hit in outcome.hits)
        return [finding._replace(field=self.view.field(record.value, finding.field)) for finding in findings]

    def _count_sample(self, row: AnyRow, record: Record) -> None:
        linter, result = self.linter, self.result
        tally = result.tally
        tally.samples += 1
        for reason in linter.skipped_for_chat if isinstance(row.sample, ChatSample) else linter.skipped_for_stored:
            tally.unchecked[reason] += 1
        for item in row.items:
            if item.info is not None and item.kind == "image":
                tally.images += 1
            elif item.info is not None:
                tally.videos += 1
            if result.relative_path is None and item.ref is not None:
                result.relative_path = next(iter(relative_paths(item.ref.value)), None)
        if record.line is not None and "mixed-schema" in linter.rules:
            result.schema.see(record.value, record.start, record.line)
