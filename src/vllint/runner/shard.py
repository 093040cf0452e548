"""The one routine that takes one shard's rows through a task, in whichever process it is called."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from vllint.dialects import TOO_DEEP
from vllint.dialects.sample import Sample
from vllint.findings import DraftFinding, Tally
from vllint.media.read_ahead import ReadAhead
from vllint.plan.job import Job, Session, session_for
from vllint.runner import spool
from vllint.sources.base import NOWHERE, BadSplitError, Batch, Oddity, Record, Shard, Source, reading

Progress = Callable[[int, int], None]  # bytes and rows just done
# Takes a row with its sample, or why it is none. Gives what is to be kept of it, by the name of a spool.
Step = Callable[[Record, Sample | DraftFinding], dict[str, Any]]
ROWS = "rows"  # the spool of a task's own results


@dataclass
class ShardResult:
    part: int  # which of the run's datasets
    size: int
    spool: str  # each of its spools is this path, a dot and a name
    tally: Tally = field(default_factory=Tally)
    lines: int = 0
    oddities: set[Oddity] = field(default_factory=set)
    relative_path: str | None = None  # the first that a row names
    badly_split: bool = False  # the file must be read again as one shard


class Task(Protocol):
    """What a command does with each row. It is sent to the workers."""

    def start(self, session: Session, source: Source, result: ShardResult) -> Step: ...


class Work(NamedTuple):
    part: int
    job: Job
    task: Task
    shard: Shard
    spool: str


def run_shard(work: Work, progress: Progress | None = None) -> ShardResult:
    session, source = session_for(work.job), work.shard.source
    result = ShardResult(work.part, work.shard.size, work.spool)
    step, tally = work.task.start(session, source, result), result.tally
    try:
        with reading(source), closing(ReadAhead(session.linter(source).context.media)) as ahead:
            for batch, samples in _with_media_open(work.shard, session, ahead):
                _take(batch, samples, step, result)
                result.lines += batch.lines
                result.oddities |= batch.oddities
                tally.rows += batch.lost
                for rule in session.rules if batch.lost else ():
                    tally.unchecked[rule, "that part of the file can't be read"] += batch.lost
                session.advance(batch.size, source)
                if progress is not None:
                    progress(batch.size, len(batch.records))
    except BadSplitError:
        result.badly_split = True
    return result


def _take(batch: Batch, samples: list[Sample | DraftFinding], step: Step, result: ShardResult) -> None:
    kept, tally = defaultdict(list), result.tally
    for record, sample in zip(batch.records, samples, strict=True):
        try:
            entries = step(record, sample)
        except RecursionError:
            entries = step(record, sample := TOO_DEEP)
        row = None if record.start == NOWHERE else tally.rows
        for name, entry in entries.items():
            kept[name].append((row, record.line, entry))
        tally.rows += row is not None
        tally.samples += not isinstance(sample, DraftFinding)
    for name, listed in kept.items():
        spool.append(f"{result.spool}.{name}", listed)


def _with_media_open(
    shard: Shard, session: Session, ahead: ReadAhead
) -> Iterator[tuple[Batch, list[Sample | DraftFinding]]]:
    """On slow storage each batch is given one late, so that the next one's media open in the meantime."""
    waiting = []
    for batch in shard.batches():
        samples = list(map(session.sample, batch.records))
        is_slow = ahead.start([sample for sample in samples if not isinstance(sample, DraftFinding)])
        waiting.append((batch, samples))
        while len(waiting) > is_slow:
            yield waiting.pop(0)
    ahead.finish()
    yield from waiting
