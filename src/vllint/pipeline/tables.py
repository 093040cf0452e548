"""The tasks that give one entry for each row, in place of findings."""

from collections.abc import Callable
from typing import Any

from vllint.dialects import read_sample
from vllint.dialects.sample import NotASampleError
from vllint.explain.matching import fit
from vllint.measure.measurement import AnyRow, Context
from vllint.measure.obstacles import in_items, obstacle
from vllint.measure.rows import measure
from vllint.pipeline import spool
from vllint.pipeline.counting import Count, count_row
from vllint.pipeline.job import Job, Session
from vllint.pipeline.profile import profile_row
from vllint.pipeline.results import ShardResult
from vllint.pipeline.shapes import Shapes
from vllint.sources.base import NOWHERE, Batch, Record


def measured(record: Record, session: Session, context: Context) -> AnyRow | str:
    """The row, or why it is not a sample."""
    if record.error is not None:
        return record.error
    try:
        return measure(read_sample(session.view.of(record.value)), context)
    except NotASampleError as error:
        return str(error)
    except RecursionError:
        return "the row is nested too deeply"


def _count(row: AnyRow | str, job: Job) -> Any:
    return tuple(Count(None, [], row, True) if isinstance(row, str) else count_row(row))


def _stats(row: AnyRow | str, job: Job) -> Any:
    return None if isinstance(row, str) else tuple(profile_row(row))


def _explain(row: AnyRow | str, job: Job) -> Any:
    """The fit, and whether the row could be measured."""
    if isinstance(row, str) or job.clue is None:
        return None, False
    found = fit(row, job.clue)
    return found and tuple(found), in_items([item for item in row.items if item.grid is None]) is None


# Each gives built-in types only, for the spool.
TABLES: dict[str, Callable[[AnyRow | str, Job], Any]] = {"count": _count, "stats": _stats, "explain": _explain}


class Tabulation:
    def __init__(self, session: Session, result: ShardResult) -> None:
        self.session, self.job, self.result = session, session.job, result
        source = result.shard.source
        self.context = session.linter(source).context
        self._shapes = Shapes(self.context) if self.job.task == "count" and Shapes.suit(self.context) else None
        if self.job.task != "explain" and session.accelerator is not None and "JSON" in source.form:
            session.accelerator.expect(source.size // 2)

    def take(self, batch: Batch) -> None:
        tally, entries = self.result.tally, []
        for record in batch.records:
            entry, is_sample = self._entry(record)
            entries.append((None if record.start == NOWHERE else tally.rows, record.line, entry))
            tally.rows += record.start != NOWHERE
            tally.samples += is_sample
        spool.append(self.result.spool, entries)

    def finish(self) -> None:
        pass

    def _entry(self, record: Record) -> tuple[Any, bool]:
        shapes = self._shapes
        plain = shapes.take_apart(record.value) if shapes else None
        known = shapes.known.get(plain.shape) if shapes and plain else None
        if shapes and plain and known and (length := shapes.length(plain, known)) is not None:
            media = [
                {"kind": "image", "grid_thw": one.grid and list(one.grid), "tokens": one.tokens}
                for one in plain.layouts
            ]
            return (length, media, None, False), True
        row = measured(record, self.session, self.context)
        if shapes and plain and not isinstance(row, str):
            shapes.learn(plain, row if obstacle(row) is None else None)
        return TABLES[self.job.task](row, self.job), not isinstance(row, str)
