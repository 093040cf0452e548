"""What a scan does with each row: lint it, count it, and take notes for the rules about whole datasets."""

from dataclasses import dataclass
from typing import Any

from vllint.commands.scan.flagged_row import FlaggedRow, digest_of
from vllint.core.findings import DraftFinding, LostRow, Unchecked
from vllint.data.containers.base import NOWHERE, Record, Source, UnstorableError
from vllint.data.containers.content import content_of, id_of
from vllint.engine.execution.task import ROWS, UNLOADED, BatchStep, ShardResult, Step, Task
from vllint.engine.plan.job import Session, is_stream
from vllint.engine.plan.unseen import UNSEEN, left_unchecked
from vllint.measure.row import AnyRow, StoredRow
from vllint.measure.totals import total_length
from vllint.media.paths import relative_paths
from vllint.rules.base import Observer, Partly
from vllint.rules.linter import Outcome
from vllint.rules.load_dataset.survey import Survey
from vllint.rules.load_dataset.thinning import thinned
from vllint.rules.repairs.attempts import Attempt, Attempts, try_repairs

PLACES = "places"  # a spool with each row of a stream, which can't be read again when a dataset rule names a row


@dataclass(frozen=True)
class Lint(Task):
    """The task of `scan`, which the task of `fix` extends."""

    with_lengths: bool = False  # also measure every row, for a plot
    with_content: bool = False  # also hash each flagged row, for a baseline
    # These are set only by `fix`.
    repairs: bool = False
    unsafe: bool = False
    quarantines: bool = False
    minds_row_limit = True

    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return RowLinter(self, session, source, result).take

    def survey(self, session: Session, source: Source) -> BatchStep | None:
        """The step that notes the types in each batch, from which rules tell whether `datasets` can load the file."""
        is_needed = any(rule.dataset and rule.dataset.needs_kinds for rule in session.rules.values())
        if not is_needed or not Survey.takes(source):
            return None
        survey = Survey(source, session.view.field)

        def take(records: list[Record], rows: list[Any], flagged: list[FlaggedRow]) -> list[tuple[Record, Any]]:
            # A row that is no sample must go or change in any case, and `fix` may set any failing row aside.
            failing = {row.start for row in flagged if row.fails}
            if failing and not self.repairs:
                failing &= {one.start for one, row in zip(records, rows, strict=True) if isinstance(row, DraftFinding)}
            if StoredRow in set(map(type, rows)):
                records = list(map(thinned, records))
            return list(survey(self.as_written(records, source), rows, failing))

        return take

    def as_written(self, records: list[Record], source: Source) -> list[Record]:
        """The records with the column types that they will have once the command is done."""
        return records

    def for_eval_set(self) -> "Lint":
        return self

    def flagged(self, record: Record, findings: list[DraftFinding], notes: dict[str, Any]) -> FlaggedRow:
        flagged = FlaggedRow(record.start, record.stop, digest_of(record), findings, notes, id=id_of(record))
        return flagged._replace(content=content_of(record)) if self.with_content else flagged


class RowLinter:
    """Lints the rows of one shard, in order."""

    def __init__(self, task: Lint, session: Session, source: Source, result: ShardResult) -> None:
        self.task, self.source, self.view = task, source, session.view
        self.linter = session.linter(source)
        self.flags_every_row = False  # or only those that have findings
        self._result = result
        checks = {name: rule.dataset for name, rule in self.linter.rules.items() if rule.dataset}
        self._observers: list[tuple[str, Observer]] = []
        self._observers_after_repair: list[tuple[str, Observer]] = []
        for name, check in checks.items():
            if check.observer and (observe := check.observer(source, self.linter.context)):
                observers = self._observers_after_repair if check.as_written else self._observers
                observers.append((name, observe))
        self._keeps_places = is_stream(source) and any(check.in_order for check in checks.values())

    def take(self, record: Record, row: AnyRow | DraftFinding) -> dict[str, Any]:
        """Lint one row, and return what to keep of it, by the name of a spool."""
        tally = self._result.tally
        if row is UNLOADED:
            tally.unloaded_rows += 1
            return {}
        if record.is_partial:
            tally.unchecked.update(left_unchecked(row, self.linter.scanned))
            if row is UNSEEN:
                tally.trained_rows += 1
                tally.unsure_rows += 1
                return {}
        outcome = self.linter.lint(row)
        kept: dict[str, Any] = {}
        if outcome.row is not None:
            for name, observe in self._observers:
                if type(note := observe(record, outcome.row, outcome.findings)) is Partly:
                    tally.unchecked.update({(name, note.why.reason)} - outcome.unchecked)  # count the row once
                    note = note.note
                if note is not None:
                    kept[name] = note
        if outcome.findings or self.flags_every_row:
            kept |= self._safety_notes(outcome)
            outcome, flagged = self.flag(record, outcome, dict(kept))
            if flagged.findings or flagged.rewrite:
                flagged.count_into(tally)
                kept[ROWS] = flagged
        if outcome.row is not None:
            self._count_media_and_length(outcome.row)
            for name, observe in self._observers_after_repair:
                if type(note := observe(record, outcome.row, outcome.findings)) is Partly:
                    outcome.unchecked.add((name, note.why.reason))
                    note = note.note
                if note is not None:
                    kept[name] = note
            if self._keeps_places:
                kept[PLACES] = self.task.flagged(record, [], {})
        if outcome.is_trained:
            tally.trained_rows += 1
            if outcome.is_unsure or record.is_partial or (outcome.lost and outcome.lost.how == "dropped"):
                tally.unsure_rows += 1  # the last happens where dropped-row is turned off
            if outcome.lost or ROWS in kept:
                self._count_lost(outcome.lost, kept.get(ROWS))
        elif record.start != NOWHERE or outcome.findings:
            self._count_untrained(outcome, kept)
        for reason in outcome.unchecked:
            tally.unchecked[reason] += 1
        return kept

    def flag(self, record: Record, outcome: Outcome, notes: dict[str, Any]) -> tuple[Outcome, FlaggedRow]:
        """Mark each finding with whether `fix` could repair it. Also returns the row's outcome as written."""
        attempts = try_repairs(self.linter, outcome)
        findings = self.graded(record, outcome, attempts)
        if attempts and self.source.may_decline:
            findings = self.if_storable(record, outcome, attempts, findings)
        return outcome, self.task.flagged(record, findings, notes)

    def graded(self, record: Record, outcome: Outcome, attempts: Attempts | None) -> list[DraftFinding]:
        findings = map(attempts.graded, outcome.findings) if attempts else outcome.findings
        return [self.with_stored_names(record, finding) for finding in findings]

    def if_storable(
        self, record: Record, outcome: Outcome, attempts: Attempts, findings: list[DraftFinding]
    ) -> list[DraftFinding]:
        """Take back the promise of a repair that the file can't hold, such as a value too wide for its column."""
        attempt = attempts.safe if attempts.safe.row is not None else attempts.unsafe
        try:
            if attempt.row is not None:
                self.source.encode(record, self.stored_value(record, outcome, attempt))
        except UnstorableError as error:
            return not_repairable(findings, str(error))
        return findings

    def stored_value(self, record: Record, outcome: Outcome, attempt: Attempt) -> Any:
        """The repaired row, under the file's own column names."""
        assert outcome.row is not None and attempt.row is not None
        return self.view.restore(record.value, outcome.row.value, attempt.row)

    def with_stored_names(self, record: Record, finding: DraftFinding) -> DraftFinding:
        """Name the field as the file does, where --columns has renamed it."""
        field, message = self.view.field(record.value, finding.field), finding.message
        if finding.field and field and message.startswith(f"{finding.field} "):
            message = field + message[len(finding.field) :]
        return finding._replace(field=field, message=message)

    def _safety_notes(self, outcome: Outcome) -> dict[str, Any]:
        """Notes for the repairs of which only the whole file can tell whether they are safe."""
        notes = {}
        for name in dict.fromkeys(finding.rule for finding in outcome.findings):
            repair = self.linter.rules[name].repair
            check = repair.safety_check if repair else None
            if outcome.row and check and (note := check.note(outcome.row)) is not None:
                notes[name] = note
        return notes

    def _count_untrained(self, outcome: Outcome, kept: dict[str, Any]) -> None:
        tally, consequence = self._result.tally, self.linter.consequence(outcome)
        lost = outcome.lost
        if consequence is None:
            lost = LostRow("unknown")
        else:
            tally.consequences[consequence] += 1
            tally.unchecked_if_failed.update(outcome.unchecked)
            if ROWS in kept:
                kept[ROWS] = kept[ROWS]._replace(consequence=consequence)
            if consequence[0] == "stops":
                lost = None
            elif consequence[0] == "drops" and not (lost and lost.how == "dropped"):
                lost = LostRow("dropped")
        self._count_lost(lost, kept.get(ROWS))

    def _count_lost(self, lost: LostRow | None, flagged: FlaggedRow | None) -> None:
        tally = self._result.tally
        if flagged and flagged.leaves and self.task.quarantines:
            tally.rows_set_aside += 1
        elif lost:
            tally.lost[lost] += 1
            tally.quietly_lost_rows += lost.how != "unknown" and not (flagged and flagged.fails)

    def _count_media_and_length(self, row: AnyRow) -> None:
        result, tally = self._result, self._result.tally
        tally.media_rows += bool(row.items)
        for item in row.items:
            if item.info is not None:
                tally.media[item.kind] += 1
            if result.relative_path is None and item.ref is not None:
                result.relative_path = next(iter(relative_paths(item.ref.value)), None)
        if self.task.with_lengths and not isinstance(length := total_length(row), Unchecked):
            tally.lengths[length.high] += 1
            tally.bounded_lengths += length.exact is None


def not_repairable(findings: list[DraftFinding], reason: str) -> list[DraftFinding]:
    return [finding._replace(fix=None, declined=reason) if finding.fix else finding for finding in findings]
