"""What `fix` does with each row: lint it as a scan does, and encode the repair that may be made."""

from dataclasses import dataclass, replace
from typing import Any

from vllint.commands.scan.flagged_row import FlaggedRow, Rewrite
from vllint.commands.scan.lint_rows import Lint, RowLinter, not_repairable
from vllint.core.findings import DraftFinding
from vllint.data.containers.base import Record, Source, UnstorableError
from vllint.engine.execution.task import ShardResult, Step
from vllint.engine.plan.job import Session
from vllint.rules.linter import Outcome
from vllint.rules.repairs.attempts import Attempt, Attempts, try_repairs


@dataclass(frozen=True)
class Repair(Lint):
    """The task of `fix`."""

    as_diff: bool = False
    as_text: frozenset[tuple[str, str]] = frozenset()  # files, each with a column whose numbers become strings
    repairs: bool = True  # but not in an eval set, of which no row is quarantined either

    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return RowRepairer(self, session, source, result).take

    def as_written(self, records: list[Record], source: Source) -> list[Record]:
        if columns := self.text_columns(source):
            return [replace(record, value=_with_text(record.value, columns)) for record in records]
        return records

    def for_eval_set(self) -> "Repair":
        return replace(self, unsafe=False, quarantines=False, as_text=frozenset(), repairs=False)

    def flagged(self, record: Record, findings: list[DraftFinding], notes: dict[str, Any]) -> FlaggedRow:
        flagged = super().flagged(record, findings, notes)
        return flagged if self.repairs else flagged._replace(aside=False)

    def text_columns(self, source: Source) -> list[str]:
        return sorted(column for path, column in self.as_text if path == source.path)


class RowRepairer(RowLinter):
    """Repairs the rows of one shard. A row is repaired whole or not at all."""

    task: Repair

    def __init__(self, task: Repair, session: Session, source: Source, result: ShardResult) -> None:
        super().__init__(task, session, source, result)
        self._text_columns = task.text_columns(source)
        self.flags_every_row = bool(self._text_columns)

    def flag(self, record: Record, outcome: Outcome, notes: dict[str, Any]) -> tuple[Outcome, FlaggedRow]:
        attempts = try_repairs(self.linter, outcome)
        findings, rewrite = self.graded(record, outcome, attempts), None
        attempt = self.choose(outcome, attempts)
        if attempt.row is not None:
            try:
                rewrite = self.rewrite(record, outcome, attempt)
                outcome = attempt.outcome
            except UnstorableError as error:
                findings = not_repairable(findings, str(error))
        elif attempts:
            findings = self.if_storable(record, outcome, attempts, findings)
        flagged = self.task.flagged(record, findings, notes)._replace(rewrite=rewrite)
        return outcome, flagged if rewrite or flagged.fails else self._retyped(record, flagged)

    def choose(self, outcome: Outcome, attempts: Attempts | None) -> Attempt:
        """The change to make. Its `row` is None if there is none."""
        if attempts is None or not self.task.repairs:
            return Attempt(None, outcome)
        return attempts.unsafe if self.task.unsafe and attempts.unsafe.row else attempts.safe

    def rewrite(self, record: Record, outcome: Outcome, attempt: Attempt) -> Rewrite:
        """Encode the repaired row. Raises UnstorableError if the file can't hold it."""
        before, after = self._encoded(record, self.stored_value(record, outcome, attempt))
        remaining = self.graded(record, attempt.outcome, try_repairs(self.linter, attempt.outcome))
        consequence = None if outcome.is_trained else self.linter.consequence(outcome)
        return Rewrite(before, after, "; ".join(attempt.notes), remaining, consequence)

    def _retyped(self, record: Record, flagged: FlaggedRow) -> FlaggedRow:
        """Rewrite a row that needs no repair of its own, if it holds a number in a column that becomes text."""
        if _with_text(record.value, self._text_columns) is record.value:
            return flagged
        note = f"{', '.join(self._text_columns)} written as a string"
        return flagged._replace(rewrite=Rewrite(*self._encoded(record, record.value), note, flagged.findings, None))

    def _encoded(self, record: Record, value: Any) -> tuple[bytes, bytes]:
        """The `before` and `after` of a Rewrite."""
        value = _with_text(value, self._text_columns)
        content = self.source.encode(record, value)  # for a diff too, which must show only what can be stored
        return self.source.displayed(record, value) if self.task.as_diff else (b"", content)


def _with_text(row: Any, columns: list[str]) -> Any:
    """The row with the numbers in these columns as strings. It is the same object if there are none."""
    if type(row) is not dict:
        return row
    changes = {column: str(row[column]) for column in columns if type(row.get(column)) in (int, float)}
    return row | changes if changes else row
