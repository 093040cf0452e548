"""On slow storage, open a batch's media at the same time, so that the rows then find them in the cache."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from vllint.dialects import read_sample
from vllint.dialects.sample import ChatSample, Kind, NotASampleError
from vllint.dialects.view import View
from vllint.media.library import CACHED_FILES, MediaLibrary
from vllint.sources.base import Record

_THREADS = 64
_SLOW = 0.0005  # seconds of waiting for one file
_TIMED = 3


def prefetch(records: list[Record], view: View, library: MediaLibrary) -> bool:
    """Times the first files, since part of a dataset may be in the page cache and part not. True if they were slow."""
    waits = []
    for kind, name in islice(_names(records[: 2 * _TIMED], view), _TIMED):
        started, used = time.perf_counter(), time.thread_time()
        library.probe(kind, name)
        waits.append(time.perf_counter() - started - (time.thread_time() - used))
    is_slow = 2 * sum(wait > _SLOW for wait in waits) > len(waits)
    if is_slow:
        from concurrent.futures import ThreadPoolExecutor

        names = list(islice(dict.fromkeys(_names(records, view)), CACHED_FILES // 2))
        shares = [names[first::_THREADS] for first in range(min(_THREADS, len(names)))]
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lambda share: [library.probe(*entry) for entry in share], shares))
    return is_slow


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
