"""The task of `scan` and `fix`: each row's findings, its repair, and its notes for the dataset rules."""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, ClassVar, Literal, NamedTuple, Self

from vllint.commands.count import id_of, total_length
from vllint.commands.fix import convert_boxes
from vllint.commands.fix.convert_boxes import BOXES, RowConverter
from vllint.core.findings import Consequence, DraftFinding, LostRow, RowId, Tally, Unchecked
from vllint.data.containers.base import NOWHERE, Record, Source, UnstorableError
from vllint.data.containers.content import Content, content_of
from vllint.engine.execution.shard import ROWS, UNLOADED, BatchStep, ShardResult, Step
from vllint.engine.plan.job import Session, is_stream
from vllint.engine.plan.unseen import UNSEEN, left_unchecked
from vllint.measure.row import AnyRow, StoredRow
from vllint.media.paths import relative_paths
from vllint.rules.base import Observer, Partly
from vllint.rules.linter import Outcome
from vllint.rules.load_dataset.survey import Survey
from vllint.rules.load_dataset.thinning import thinned
from vllint.rules.repairs.attempts import Attempt, Attempts, try_repairs

PLACES = "places"  # a spool: each row of a stream, ready for the findings of a dataset rule


class Rewrite(NamedTuple):
    before: bytes  # only for a diff
    after: bytes  # as text for a diff, and otherwise as the source's `rewrite` takes it
    note: str
    remaining: list[DraftFinding]
    unrepaired_consequence: tuple[Consequence, str] | None


class FlaggedRow(NamedTuple):
    start: int  # as in its Record
    stop: int
    digest: bytes
    findings: list[DraftFinding]
    notes: dict[str, Any]  # by dataset rule
    rewrite: Rewrite | None = None
    content: Content = Content()  # only for a baseline
    id: RowId = None
    consequence: tuple[Consequence, str] | None = None
    aside: bool | None = None  # whether --quarantine moves it out. None: if it fails

    @property
    def standing(self) -> list[DraftFinding]:
        """The findings that hold for what is written."""
        return self.findings if self.rewrite is None else self.rewrite.remaining

    @property
    def fails(self) -> bool:
        return self.start != NOWHERE and not all(finding.warning for finding in self.standing)

    @property
    def leaves(self) -> bool:
        return self.fails if self.aside is None else self.aside

    def left_as_it_is(self) -> "FlaggedRow":
        return self._replace(rewrite=None, consequence=self.rewrite.unrepaired_consequence) if self.rewrite else self

    def with_more(self, findings: list[DraftFinding], aside: bool | None) -> "FlaggedRow":
        """Findings that no repair of the row mends."""
        rewrite = self.rewrite and self.rewrite._replace(remaining=self.rewrite.remaining + findings)
        aside = aside if self.aside is None else self.aside
        return self._replace(findings=self.findings + findings, rewrite=rewrite, aside=aside)

    def count_into(self, tally: Tally) -> None:
        standing = self.standing
        for finding in standing:
            tally.findings[finding.rule, finding.severity] += 1
            tally.whole[finding.severity] += self.start == NOWHERE
        tally.flagged_rows += self.start != NOWHERE and bool(standing)
        fixes = {finding.fix for finding in standing}
        tally.failing_rows += self.fails
        tally.leaving_rows += self.leaves
        tally.fixed_rows += self.rewrite is not None
        tally.fixable_rows += "safe" in fixes
        tally.unsafely_fixable_rows += "unsafe" in fixes and "safe" not in fixes


@dataclass(frozen=True)
class Lint:
    rewrites: Literal["no", "data", "diff"] = "no"
    unsafe: bool = False
    with_lengths: bool = False  # also measure every row, for a plot
    with_content: bool = False
    as_text: frozenset[tuple[str, str]] = frozenset()  # see Conclusion.as_text
    converts_boxes: bool = False
    spares_rows: bool = False  # none of them is repaired, or goes to a quarantine
    quarantines: bool = False
    minds_row_limit: ClassVar[bool] = True

    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return _Linting(self, session, source, result).take

    def survey(self, session: Session, source: Source) -> BatchStep | None:
        if not Survey.takes(source) or not any(
            one.dataset and one.dataset.needs_kinds for one in session.rules.values()
        ):
            return None
        survey = Survey(source, session.view.field)

        def take(records: list[Record], rows: list[Any], flagged: list[FlaggedRow]) -> list[tuple[Record, Any]]:
            # A row that is no sample must go or change in any case, and `fix` may set any failing row aside.
            failing = {one.start for one in flagged if one.fails}
            if failing and self.rewrites == "no":
                failing &= {one.start for one, row in zip(records, rows, strict=True) if isinstance(row, DraftFinding)}
            if StoredRow in set(map(type, rows)):
                records = list(map(thinned, records))
            if columns := self.text_columns(source):
                records = [replace(record, value=_with_text(record.value, columns)) for record in records]
            return list(survey(records, rows, failing))

        return take

    def sparing(self) -> Self:
        """For an eval set. `fix` leaves it as it is, but for its boxes, which must be in the training sets' frame."""
        rewrites = self.rewrites if self.converts_boxes else "no"
        return replace(self, rewrites=rewrites, unsafe=False, as_text=frozenset(), spares_rows=True, quarantines=False)

    def text_columns(self, source: Source) -> list[str]:
        return sorted(column for path, column in self.as_text if path == source.path)

    def flagged(
        self, record: Record, findings: list[DraftFinding], notes: dict[str, Any], rewrite: Rewrite | None = None
    ) -> FlaggedRow:
        flagged = FlaggedRow(record.start, record.stop, digest_of(record), findings, notes, rewrite, id=id_of(record))
        flagged = flagged._replace(aside=False) if self.spares_rows else flagged
        return flagged._replace(content=content_of(record)) if self.with_content else flagged


class _Linting:
    def __init__(self, task: Lint, session: Session, source: Source, result: ShardResult) -> None:
        self._task, self._view, self._source, self._result = task, session.view, source, result
        self._text_columns = task.text_columns(source)
        self._linter = linter = session.linter(source)
        checks = {name: rule.dataset for name, rule in linter.rules.items() if rule.dataset}
        self._observers: list[tuple[str, Observer]] = []
        self._late_observers: list[tuple[str, Observer]] = []
        for name, check in checks.items():
            if check.observer and (observe := check.observer(source, linter.context)):
                (self._late_observers if check.as_written else self._observers).append((name, observe))
        self._keeps_places = is_stream(source) and any(check.in_order for check in checks.values())
        self._converter = RowConverter(linter) if task.converts_boxes else None

    def take(self, record: Record, row: AnyRow | DraftFinding) -> dict[str, Any]:
        if row is UNLOADED:
            self._result.tally.unloaded_rows += 1
            return {ROWS: self._counted(self._retyped(record, None))} if self._needs_text(record) else {}
        if record.is_partial:
            self._result.tally.unchecked.update(left_unchecked(row, self._linter.scanned))
            if row is UNSEEN:
                self._result.tally.trained_rows += 1
                self._result.tally.unsure_rows += 1
                return {}
        outcome, tally = self._linter.lint(row), self._result.tally
        entries: dict[str, Any] = {}
        for name, observe in self._observers if outcome.row else ():
            if outcome.row and (note := observe(record, outcome.row, outcome.findings)) is not None:
                entries[name] = note
        if outcome.findings or self._converter or (self._text_columns and self._needs_text(record)):
            entries |= self._doubts(outcome)
            outcome, flagged = self._flagged(record, outcome, dict(entries))
            is_left = flagged.rewrite is None and not flagged.fails and self._needs_text(record)
            if is_left or flagged.findings or flagged.rewrite:
                entries[ROWS] = self._counted(self._retyped(record, flagged) if is_left else flagged)
            if self._converter and (seen := self._converter.take_note()):
                entries[BOXES] = seen
        if outcome.row is not None:
            self._count(outcome.row)
            for name, observe in self._late_observers:
                if type(note := observe(record, outcome.row, outcome.findings)) is Partly:
                    outcome.unchecked.add((name, note.why.reason))
                    note = note.note
                if note is not None:
                    entries[name] = note
            if self._keeps_places:
                entries[PLACES] = self._task.flagged(record, [], {})
        if is_trained := outcome.is_trained:
            tally.trained_rows += 1
            tally.unsure_rows += outcome.is_unsure or record.is_partial
        elif record.start != NOWHERE or outcome.findings:
            self._count_untrained(outcome, entries)
        if outcome.lost or ROWS in entries or not is_trained:
            self._count_lost(outcome, entries.get(ROWS))
        for reason in outcome.unchecked:
            tally.unchecked[reason] += 1
        return entries

    def _needs_text(self, record: Record) -> bool:
        return _with_text(record.value, self._text_columns) is not record.value

    def _retyped(self, record: Record, flagged: FlaggedRow | None) -> FlaggedRow:
        flagged = flagged or self._task.flagged(record, [], {})
        value = _with_text(record.value, self._text_columns)
        is_diff = self._task.rewrites == "diff"
        before, after = self._source.displayed(record, value) if is_diff else (b"", self._source.encode(record, value))
        note = f"{', '.join(self._text_columns)} written as a string"
        return flagged._replace(rewrite=Rewrite(before, after, note, flagged.findings, None))

    def _counted(self, flagged: FlaggedRow) -> FlaggedRow:
        flagged.count_into(self._result.tally)
        return flagged

    def _count_untrained(self, outcome: Outcome, entries: dict[str, Any]) -> None:
        tally, consequence = self._result.tally, self._linter.consequence(outcome)
        if consequence is None:
            return
        tally.consequences[consequence] += 1
        tally.unchecked_if_failed.update(outcome.unchecked)
        if ROWS in entries:
            entries[ROWS] = entries[ROWS]._replace(consequence=consequence)

    def _count_lost(self, outcome: Outcome, flagged: FlaggedRow | None) -> None:
        tally, lost = self._result.tally, outcome.lost
        if flagged and flagged.leaves and self._task.quarantines:
            tally.rows_set_aside += 1
            return
        if not outcome.is_trained and (outcome.row or outcome.findings):
            consequence = self._linter.consequence(outcome)
            if consequence is None:
                lost = LostRow("unknown")
            elif consequence[0] == "stops":
                return
            elif consequence[0] == "drops" and not (lost and lost.how == "dropped"):
                lost = LostRow("dropped")
        if lost:
            tally.lost[lost] += 1
            tally.quietly_lost_rows += lost.how != "unknown" and not (flagged and flagged.fails)

    def _doubts(self, outcome: Outcome) -> dict[str, Any]:
        rules, row = self._linter.rules, outcome.row
        repairs = {finding.rule: rules[finding.rule].repair for finding in outcome.findings}
        notes = ((name, row and repair and repair.doubt and repair.doubt.note(row)) for name, repair in repairs.items())
        return {name: note for name, note in notes if note is not None}

    def _flagged(self, record: Record, outcome: Outcome, notes: dict[str, Any]) -> tuple[Outcome, FlaggedRow]:
        """The outcome is that of the row as it will be written."""
        attempts = try_repairs(self._linter, outcome)
        findings, rewrite = self._findings(record, outcome, attempts), None
        is_writing = self._task.rewrites != "no"
        chosen = attempts and (attempts.unsafe if self._task.unsafe and attempts.unsafe.row else attempts.safe)
        # One that is only promised must fit the file too.
        tried = chosen if chosen and chosen.row is not None else attempts and attempts.unsafe
        if self._task.spares_rows:
            chosen = None
        declined, is_converted = None, False
        if self._converter:
            converted = self._converter(chosen or Attempt(None, outcome))
            if isinstance(converted, DraftFinding):
                declined = converted
            elif converted is not None:
                chosen, tried, is_converted = converted, converted, True
        if tried and tried.row is not None and outcome.row is not None and (is_writing or self._source.may_decline):
            try:
                value = _with_text(self._view.restore(record.value, outcome.row.value, tried.row), self._text_columns)
                content = self._source.encode(record, value)
                if is_writing and tried is chosen:
                    rewrite, outcome = self._rewrite(record, outcome, value, content, tried), tried.outcome
            except UnstorableError as error:
                findings = [one._replace(fix=None, declined=str(error)) if one.fix else one for one in findings]
                declined = declined or (convert_boxes.declined(str(error)) if is_converted else None)
        flagged = self._task.flagged(record, findings, notes, rewrite)
        return outcome, flagged.with_more([self._as_stored(record, declined)], aside=True) if declined else flagged

    def _rewrite(self, record: Record, outcome: Outcome, value: Any, content: bytes, attempt: Attempt) -> Rewrite:
        before, after = self._source.displayed(record, value) if self._task.rewrites == "diff" else (b"", content)
        if self._converter and self._source.is_json:
            after = convert_boxes.with_old_escapes(record.raw, after)
        remaining = self._findings(record, attempt.outcome, try_repairs(self._linter, attempt.outcome))
        consequence = None if outcome.is_trained else self._linter.consequence(outcome)
        return Rewrite(before, after, "; ".join(attempt.notes), remaining, consequence)

    def _findings(self, record: Record, outcome: Outcome, attempts: Attempts | None) -> list[DraftFinding]:
        findings = map(attempts.graded, outcome.findings) if attempts else outcome.findings
        return [self._as_stored(record, finding) for finding in findings]

    def _as_stored(self, record: Record, finding: DraftFinding) -> DraftFinding:
        seen, field, message = finding.field, self._view.field(record.value, finding.field), finding.message
        if seen and field and message.startswith(f"{seen} "):
            message = field + message[len(seen) :]
        return finding._replace(field=field, message=message)

    def _count(self, row: AnyRow) -> None:
        result, tally = self._result, self._result.tally
        tally.media_rows += bool(row.items)
        for item in row.items:
            if item.info is not None:
                tally.media[item.kind] += 1
            if result.relative_path is None and item.ref is not None:
                result.relative_path = next(iter(relative_paths(item.ref.value)), None)
        if self._task.with_lengths and not isinstance(length := total_length(row), Unchecked):
            tally.lengths[length.high] += 1
            tally.bounded_lengths += length.exact is None


def _with_text(row: Any, columns: list[str]) -> Any:
    numbers = [column for column in columns if type(row.get(column)) in (int, float)] if type(row) is dict else []
    return row | {column: str(row[column]) for column in numbers} if numbers else row


def digest_of(record: Record) -> bytes:
    if record.line is not None or record.value is None:
        return blake2b(record.raw.strip(), digest_size=12).digest()
    digest = blake2b(digest_size=12)
    pending = [record.value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict) or (isinstance(value, list) and value and not isinstance(value[0], int | float)):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, bytes) or getattr(value, "ndim", None) == 1:
            digest.update(value if isinstance(value, bytes) else value.tobytes())
        elif isinstance(value, str | int | float | list):
            digest.update(ascii(value).encode())
    return digest.digest()
