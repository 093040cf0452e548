"""On slow storage, open the next batch's media in threads while this one is linted. Rows then find them cached."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from vllint.dialects.sample import Sample
from vllint.media.library import CACHED_FILES, LONGEST_PATH, MediaLibrary
from vllint.modalities import MODALITIES
from vllint.modalities.base import Kind

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_THREADS, _DECODING_THREADS = 128, 16  # a thread that decodes holds a whole image
_SLOW = 0.0005  # seconds of waiting for one file
_TIMED = 12  # files of a batch
_SLOW_BATCHES = 32  # before the storage is timed again


class ReadAhead:
    """Times a few files of each batch, since part of a dataset may be in the page cache and part not."""

    def __init__(self, library: MediaLibrary) -> None:
        self._library = library
        self._threads = _DECODING_THREADS if library.decodes else _THREADS
        self._slow_batches = 0
        self._pool: ThreadPoolExecutor | None = None
        self._pending: Iterable[Any] = ()

    def start(self, samples: list[Sample]) -> bool:
        """Returns once the media of the previous call are open. True if these are still being opened."""
        self.finish()
        if not self._slow_batches and self._waits_long(samples):
            self._slow_batches = _SLOW_BATCHES
        if is_slow := self._slow_batches > 0:
            from concurrent.futures import ThreadPoolExecutor

            self._slow_batches -= 1
            self._pool = self._pool or ThreadPoolExecutor(self._threads)
            names = list(islice(_names(samples), CACHED_FILES // 4))
            shares = [names[first :: self._threads] for first in range(min(self._threads, len(names)))]
            self._pending = self._pool.map(lambda share: [self._library.probe(*name) for name in share], shares)
        return is_slow

    def finish(self) -> None:
        for _ in self._pending:
            pass

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def _waits_long(self, samples: list[Sample]) -> bool:
        # In strides, since neighbouring rows often share their files.
        stride, slow = len(samples) // _TIMED + 1, 0
        spread = (sample for first in range(stride) for sample in samples[first::stride])
        for name in islice(_names(spread), _TIMED):
            started, used = time.perf_counter(), time.thread_time()
            self._library.probe(*name)
            slow += time.perf_counter() - started - (time.thread_time() - used) > _SLOW
            if slow == 2:  # one may be this process losing its core
                return True
        return False


def _names(samples: Iterable[Sample]) -> Iterator[tuple[Kind, str]]:
    """Each once. Embedded media are not waited for."""
    seen = set()
    for sample in samples:
        for ref in sample.refs:
            is_frames = isinstance(ref.value, list)
            kind = (is_frames and MODALITIES[ref.kind].frames) or ref.kind
            for name in ref.value if is_frames else (ref.value,):
                if type(name) is str and len(name) <= LONGEST_PATH and name not in seen:
                    seen.add(name)
                    yield kind, name
