"""The one routine that scans one shard, in whichever process it is called."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from vllint.pipeline.job import Job, session_for
from vllint.pipeline.linting import Linting
from vllint.pipeline.prefetch import Prefetcher
from vllint.pipeline.results import ShardResult
from vllint.pipeline.tables import TABLES, Tabulation
from vllint.sources.base import Shard, reading

Progress = Callable[[int, int], None]  # bytes and rows just done


class Work(NamedTuple):
    job: Job
    shard: Shard
    spool: str


def run_shard(job: Job, shard: Shard, spool_path: str, progress: Progress | None = None) -> ShardResult:
    session, result = session_for(job), ShardResult(shard, spool_path)
    task = (Tabulation if job.task in TABLES else Linting)(session, result)
    media = session.linter(shard.source).context.media
    with reading(shard.source), closing(Prefetcher(session.view, media)) as prefetcher:
        for batch in shard.batches():
            if not job.settings.no_media:
                prefetcher.fetch(batch.records)
            task.take(batch)
            result.lines += batch.lines
            result.oddities |= batch.oddities
            result.tally.rows += batch.lost
            for rule in session.rules if batch.lost else ():
                result.tally.unchecked[rule, "that part of the file can't be read"] += batch.lost
            if progress is not None:
                progress(batch.size, len(batch.records))
    task.finish()
    return result
