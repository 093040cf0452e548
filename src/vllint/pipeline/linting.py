"""The tasks that give findings: `scan` and `fix`."""

from typing import Any

from vllint import repairs
from vllint.dialects.sample import ChatSample
from vllint.measure.measurement import AnyRow
from vllint.media.library import relative_paths
from vllint.pipeline import spool
from vllint.pipeline.job import Session
from vllint.pipeline.profile import profile_row
from vllint.pipeline.results import Repair, RowFinding, RowResult, ShardResult, digest_of, row_finding
from vllint.pipeline.shapes import Shapes
from vllint.rules.base import Problem
from vllint.rules.dataset.setting_mismatch import evidence
from vllint.rules.linter import Outcome
from vllint.sources.base import NOWHERE, Batch, Record, UnstorableError

_AUDIO_RULES = ("missing-media", "unreadable-media")


class Linting:
    def __init__(self, session: Session, result: ShardResult) -> None:
        self.session, self.job, self.result = session, session.job, result
        self.source = result.shard.source
        self.linter = session.linter(self.source)
        context = self.linter.context
        self._shapes = Shapes(context) if Shapes.suit(context) and not self.job.with_lengths else None
        self._tracks_schema = "mixed-schema" in self.linter.rules and "JSON" in self.source.form

    def take(self, batch: Batch) -> None:
        results: list[Any] = []
        evidences: list[Any] = []
        tally, shapes = self.result.tally, self._shapes
        for record in batch.records:
            plain = shapes.take_apart(record.value) if shapes else None
            if shapes and plain and (known := shapes.known.get(plain.shape)) and shapes.surely_fits(plain, known):
                tally.rows += 1
                known.rows += 1
                if plain.paths:
                    known.images += len(plain.paths)
                    paths = tuple([path for path in plain.paths if path[0] != "/"])
                    evidences.append(((), (), paths, ()))
                    self.result.relative_path = self.result.relative_path or next(iter(paths), None)
                continue
            clean = self._lint_fully(record, results, evidences)
            if shapes and plain:
                shapes.learn(plain, clean)
        spool.append(self.result.spool, results)
        spool.append(self.result.evidence_spool, evidences)

    def finish(self) -> None:
        """Count the rows that took the short way."""
        tally = self.result.tally
        for known in filter(None, self._shapes.known.values()) if self._shapes else ():
            tally.samples += known.rows
            tally.trained_rows += known.rows
            tally.images += known.images
            for reason in self.linter.skipped_for_chat if known.rows else ():
                tally.unchecked[reason] += known.rows

    def _lint_fully(self, record: Record, results: list[Any], evidences: list[Any]) -> AnyRow | None:
        """Gives the row's measurement if it is clean and was wholly checked."""
        tally = self.result.tally
        number = None if record.start == NOWHERE else tally.rows
        tally.rows += number is not None
        try:
            outcome, result = self._lint_record(record, number, evidences)
        except RecursionError:
            deep = Record(None, "the row is nested too deeply", record.line, record.start, record.stop)
            outcome, result = self._lint_record(deep, number, evidences)
        if outcome.row is not None:
            self._count_sample(outcome.row, record)
        tally.trained_rows += outcome.is_trained
        for reason in outcome.unchecked:
            tally.unchecked[reason] += 1
        if result is not None:
            result.count_into(tally)
            results.append(result.packed())
        return outcome.row if result is None and not outcome.unchecked and outcome.is_trained else None

    def _lint_record(
        self, record: Record, number: int | None, evidences: list[Any]
    ) -> tuple[Outcome, RowResult | None]:
        """The outcome is that of the row as it will be written."""
        linter, value = self.linter, self.session.view.of(record.value)
        outcome = linter.lint(value) if record.error is None else linter.unreadable(Problem(record.error))
        seen = None
        if outcome.row is not None and outcome.row.items and "setting-mismatch" in linter.rules:
            blamed = [hit.rule.name for hit in outcome.hits if hit.problem.by_setting and hit.severity == "error"]
            self.result.blamed_rows += bool(blamed)
            seen = tuple(evidence(outcome.row, tuple(blamed)))
            evidences.append(seen)
        if not outcome.hits:
            return outcome, None
        options = repairs.options(linter, outcome)
        findings, repair = self._findings(record, outcome, options), None
        chosen = options and (options.unsafe if self.job.unsafe and options.unsafe.row else options.safe)
        if self.job.task in ("fix", "diff") and chosen and chosen.row is not None:
            try:
                repair = self._repair(record, self.session.view.restore(record.value, value, chosen.row), chosen)
                outcome = chosen.outcome
            except UnstorableError as error:
                findings = [finding.unfixed(f" Not repaired: {error}.") for finding in findings]
        return outcome, RowResult(
            number, record.line, record.start, record.stop, findings, seen, repair, digest_of(record)
        )

    def _repair(self, record: Record, value: Any, attempt: repairs.Attempt) -> Repair:
        content = self.source.encode(record, value)
        before, after = self.source.displayed(record, value) if self.job.task == "diff" else (b"", content)
        remaining = self._findings(record, attempt.outcome, repairs.options(self.linter, attempt.outcome))
        return Repair(before, after, "; ".join(attempt.notes), remaining)

    def _findings(self, record: Record, outcome: Outcome, options: repairs.Options | None) -> list[RowFinding]:
        findings = (row_finding(hit, options) for hit in outcome.hits)
        return [finding._replace(field=self.session.view.field(record.value, finding.field)) for finding in findings]

    def _count_sample(self, row: AnyRow, record: Record) -> None:
        linter, result = self.linter, self.result
        tally = result.tally
        tally.samples += 1
        for reason in linter.skipped_for_chat if isinstance(row.sample, ChatSample) else linter.skipped_for_stored:
            tally.unchecked[reason] += 1
        if isinstance(row.sample, ChatSample) and row.sample.has_audio:
            tally.unchecked.update((rule, "audio is not opened") for rule in _AUDIO_RULES if rule in linter.rules)
        for item in row.items:
            if item.info is not None and item.kind == "image":
                tally.images += 1
            elif item.info is not None:
                tally.videos += 1
            if result.relative_path is None and item.ref is not None:
                result.relative_path = next(iter(relative_paths(item.ref.value)), None)
        if self._tracks_schema and record.line is not None:
            result.schema.see(record.value, record.start, record.line, self.session.trainer.loads_with_datasets)
        if self.job.with_lengths and (profile := profile_row(row)).obstacle is None:
            tally.lengths[profile.length[1]] += 1
            tally.bounded_lengths += profile.length[0] != profile.length[1]
