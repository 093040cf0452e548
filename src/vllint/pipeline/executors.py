"""Run shards in this process or in a pool. Results come back in shard order either way."""

import os
import signal
import sys
import threading
import time
from itertools import chain
from typing import NamedTuple

from vllint.errors import VllintError
from vllint.pipeline.job import Job, Part
from vllint.pipeline.results import ShardResult
from vllint.pipeline.shard import Progress, run_shard
from vllint.sources.base import Shard

_SHARDS_PER_WORKER = 16
_SHARD_BYTES = (2**14, 2**25)
_WORTH_A_POOL = 1.0  # seconds of work left
_SURELY_LONG = 2**25  # bytes


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Work(NamedTuple):
    job: Job
    shard: Shard
    spool: str


def run_parts(parts: list[Part], jobs: int | None, folder: str, progress: Progress | None) -> list[list[ShardResult]]:
    workers = jobs or usable_cores()
    total = sum(part.source.size for part in parts)
    least, most = _SHARD_BYTES
    shard_bytes = total + 1 if workers == 1 else min(max(total // (workers * _SHARDS_PER_WORKER), least), most)
    by_part = [[(job, shard) for shard in source.split(shard_bytes)] for job, source in parts]
    work = [_Work(*pair, os.path.join(folder, str(index))) for index, pair in enumerate(chain.from_iterable(by_part))]
    results: list[ShardResult] = []
    started, done = time.monotonic(), 0
    for index, piece in enumerate(work):
        # Bytes say little of the work (a short line may name a long video), so the first shards are timed.
        elapsed = time.monotonic() - started
        slow = done and elapsed > _WORTH_A_POOL / 10 and elapsed * (total - done) / done > _WORTH_A_POOL
        if workers > 1 and len(work) - index > 1 and (slow or jobs or total > _SURELY_LONG):
            results += _in_pool(work[index:], workers, progress)
            break
        results.append(run_shard(*piece, progress))
        done += piece.shard.size
    remaining = iter(results)
    return [[next(remaining) for _ in group] for group in by_part]


def _in_pool(work: list[_Work], workers: int, progress: Progress | None) -> list[ShardResult]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from concurrent.futures.process import BrokenProcessPool

    # A fork keeps the loaded model, but is unsafe once other threads run, or a library that starts its own.
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and not {"torch", "pyarrow"} & set(sys.modules)
    context = multiprocessing.get_context("fork" if can_fork else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(workers, len(work)), context, initializer=_start_worker)
    try:
        futures = {pool.submit(run_shard, *piece): piece.shard for piece in work}
        for future in as_completed(futures):
            rows = future.result().tally.rows
            if progress is not None:
                progress(futures[future].size, rows)
        return [future.result() for future in futures]
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        if isinstance(error, BrokenProcessPool):
            raise VllintError("a worker process died, so the scan is incomplete; try --jobs 1") from error
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    import multiprocessing

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent = multiprocessing.parent_process()

    def leave_with_parent() -> None:
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
