"""On slow storage, open the next batch's media in threads while this one is linted. Rows then find them cached."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from vllint.dialects.paths import LONGEST_PATH
from vllint.dialects.sample import MediaRef
from vllint.media.library import CACHED_FILES, MediaLibrary
from vllint.modalities import MODALITIES
from vllint.sources.base import Batch, Record

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_THREADS, _DECODING_THREADS = 128, 16  # a thread that decodes holds a whole image
_BATCHES = 32  # then rows open their own media again, since the rest may be in the page cache


class ReadAhead:
    def __init__(self, library: MediaLibrary, media_of: Callable[[Record], list[MediaRef]]) -> None:
        self._library, self._media_of = library, media_of
        self._threads = _DECODING_THREADS if library.decodes else _THREADS
        self._batches_left = 0
        self._pool: ThreadPoolExecutor | None = None

    def batches(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        batch, opening = next(batches, None), None
        while batch is not None:
            following = None
            if self._batches_left:
                list(self._open(batch.records) if opening is None else opening)
                self._batches_left, self._library.slowness = self._batches_left - 1, 0
                following = next(batches, None) if self._batches_left else None
            opening = None if following is None else self._open(following.records)
            yield batch
            batch = following or next(batches, None)

    def records(self, batch: Batch) -> Iterator[Record]:
        for index, record in enumerate(batch.records):
            if self._library.slowness > 1 and not self._batches_left:
                self._batches_left = _BATCHES
                list(self._open(batch.records[index:]))
            yield record

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def _open(self, records: list[Record]) -> Iterable[Any]:
        from concurrent.futures import ThreadPoolExecutor

        self._pool = self._pool or ThreadPoolExecutor(self._threads)
        names = list(dict.fromkeys(name for record in records for name in self._names(record)))[: CACHED_FILES // 4]
        shares = [names[first :: self._threads] for first in range(min(self._threads, len(names)))]
        return self._pool.map(lambda share: [self._library.probe(*name) for name in share], shares)

    def _names(self, record: Record) -> Iterator[tuple[str, str]]:
        """Embedded media are not waited for."""
        with suppress(RecursionError):
            for ref in self._media_of(record):
                is_frames = isinstance(ref.value, list)
                kind = (is_frames and MODALITIES[ref.kind].frames) or ref.kind
                names = ref.value if is_frames else (ref.value,)
                yield from ((kind, name) for name in names if type(name) is str and len(name) <= LONGEST_PATH)
