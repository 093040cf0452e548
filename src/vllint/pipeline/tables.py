"""The tasks that give one entry for each row, in place of findings."""

from collections.abc import Callable
from typing import Any

from vllint.dialects import read_sample
from vllint.dialects.sample import NotASampleError
from vllint.explain.matching import fit
from vllint.measure.measurement import AnyRow, Context
from vllint.measure.obstacles import in_items
from vllint.measure.rows import measure
from vllint.pipeline.counting import Count, count_row
from vllint.pipeline.job import Job, Session
from vllint.pipeline.profile import profile_row
from vllint.sources.base import Record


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
