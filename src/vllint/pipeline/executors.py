"""Run shards in this process, in a pool or on Ray. Results come back in shard order."""

import os
import signal
import sys
import threading
import time
from contextlib import redirect_stdout
from itertools import chain, count

from vllint.errors import VllintError
from vllint.pipeline.job import Part
from vllint.pipeline.results import ShardResult
from vllint.pipeline.shard import Progress, Work, run_shard
from vllint.settings import Settings

_SHARDS_PER_WORKER = 16
_SHARD_BYTES = (2**14, 2**25)
_WORTH_A_POOL = 1.0  # seconds of work left
_SURELY_LONG = 2**25  # bytes


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_parts(parts: list[Part], settings: Settings, folder: str, progress: Progress | None) -> list[list[ShardResult]]:
    if settings.executor == "ray":
        from vllint.pipeline import ray_executor

        if any(part.source.is_local_only for part in parts):
            raise VllintError("--executor ray needs files that every node can open, not a stream")
        # Ray tells of a dead worker on stdout, where the report goes.
        with redirect_stdout(sys.stderr), ray_executor.cluster(settings.address) as cores:
            by_part = _split(parts, max(cores, 2), folder)
            results = ray_executor.run_on_ray(list(chain.from_iterable(by_part)), cores, progress)
    else:
        by_part = _split(parts, settings.jobs or usable_cores(), folder)
        results = _run_here(list(chain.from_iterable(by_part)), settings.jobs, progress)
    remaining = iter(results)
    return [[next(remaining) for _ in group] for group in by_part]


def _split(parts: list[Part], workers: int, folder: str) -> list[list[Work]]:
    total = sum(part.source.size for part in parts)
    least, most = _SHARD_BYTES
    shard_bytes = total + 1 if workers == 1 else min(max(total // (workers * _SHARDS_PER_WORKER), least), most)
    spools = (os.path.join(folder, str(index)) for index in count())
    return [[Work(job, shard, next(spools)) for shard in source.split(shard_bytes)] for job, source in parts]


def _run_here(work: list[Work], jobs: int | None, progress: Progress | None) -> list[ShardResult]:
    workers, total = jobs or usable_cores(), sum(piece.shard.size for piece in work)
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
    return results


def _in_pool(work: list[Work], workers: int, progress: Progress | None) -> list[ShardResult]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from concurrent.futures.process import BrokenProcessPool

    # A fork keeps the loaded model, but is unsafe once other threads run, or a library that starts its own.
    can_fork = (
        sys.platform == "linux"
        and threading.active_count() == 1
        and not {"torch", "pyarrow", "fsspec", "fastokens"} & set(sys.modules)
    )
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
