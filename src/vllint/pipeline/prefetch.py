"""On slow storage, open a batch's media at the same time, so that the rows then find them in the cache."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from vllint.dialects import read_sample
from vllint.dialects.sample import ChatSample, Kind, NotASampleError
from vllint.dialects.view import View
from vllint.media.library import CACHED_FILES, MediaLibrary
from vllint.sources.base import BATCH_ROWS, Record

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_THREADS = 128
_SLOW = 0.0005  # seconds of waiting for one file
_TIMED = 3


class Prefetcher:
    """Times a few files now and then, since part of a dataset may be in the page cache and part not."""

    def __init__(self, view: View, library: MediaLibrary) -> None:
        self._view, self._library = view, library
        self._rows_until_timing = 0
        self._is_slow = False
        self._pool: ThreadPoolExecutor | None = None

    def fetch(self, records: list[Record]) -> None:
        if self._rows_until_timing <= 0:
            self._is_slow = self._waits_long(records[: 2 * _TIMED])
            self._rows_until_timing = BATCH_ROWS * (16 if self._is_slow else 1)
        self._rows_until_timing -= len(records)
        if self._is_slow:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = self._pool or ThreadPoolExecutor(_THREADS)
            names = list(islice(dict.fromkeys(_names(records, self._view)), CACHED_FILES // 2))
            shares = [names[first::_THREADS] for first in range(min(_THREADS, len(names)))]
            list(self._pool.map(lambda share: [self._library.probe(*entry) for entry in share], shares))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def _waits_long(self, records: list[Record]) -> bool:
        waits = []
        for kind, name in islice(_names(records, self._view), _TIMED):
            started, used = time.perf_counter(), time.thread_time()
            self._library.probe(kind, name)
            waits.append(time.perf_counter() - started - (time.thread_time() - used))
        return 2 * sum(wait > _SLOW for wait in waits) > len(waits)


def _names(records: list[Record], view: View) -> Iterator[tuple[Kind, str]]:
    for record in records:
        try:
            sample = read_sample(view.of(record.value))
        except (NotASampleError, RecursionError):
            continue
        if isinstance(sample, ChatSample):
            refs = [slot.ref for _, slot in sample.slots if slot.ref] + sample.spare
        else:
            refs = [ref for stored in sample.media.values() for ref in stored.refs or ()]
        for ref in refs:
            is_frames = isinstance(ref.value, list)
            values: list[Any] = ref.value if is_frames else [ref.value]
            # Embedded media are not waited for.
            yield from (
                ("image" if is_frames else ref.kind, one) for one in values if type(one) is str and len(one) < 4096
            )
