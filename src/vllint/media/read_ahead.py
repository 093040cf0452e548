"""Opens media files before their rows ask for them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from vllint.core.retries import MachineError
from vllint.media.kinds import MODALITIES
from vllint.media.library import CACHED_FILES, MediaLibrary
from vllint.media.paths import LONGEST_PATH

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
_THREADS, _DECODING_THREADS = 128, 16  # a thread that decodes holds a whole image
_WAITS = 3  # fewer may be the process losing its core
_SLOW_GROUP = 16  # batches that share one wait
_GROUPS = 16  # then files are opened in turn again, since the rest may be in the page cache


class Ref(Protocol):
    """A media item as a row names it."""

    kind: str
    value: Any


class ReadAhead:
    """Fills the library's cache a batch ahead: in turn, or in threads once the storage proves slow."""

    def __init__(self, library: MediaLibrary) -> None:
        self._library = library
        self._threads = _DECODING_THREADS if library.decodes else _THREADS
        self._groups_left = 0
        self._pool: ThreadPoolExecutor | None = None

    def opened(self, batches: Iterator[T], media_of: Callable[[T], Iterable[Ref]]) -> Iterator[T]:
        while group := list(islice(batches, _SLOW_GROUP if self._groups_left else 1)):
            self._open(ref for batch in group for ref in media_of(batch))
            yield from group

    def _open(self, refs: Iterable[Ref]) -> None:
        library, names = self._library, _names(refs)[: CACHED_FILES // 2][::-1]
        while names and not self._groups_left:
            library.probe(*names.pop())
            self._groups_left = _GROUPS if library.slowness > _WAITS else 0
        if names:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = self._pool or ThreadPoolExecutor(self._threads)
            shares = [names[first :: self._threads] for first in range(min(self._threads, len(names)))]
            list(self._pool.map(self._open_share, shares))
            self._groups_left, library.slowness = self._groups_left - 1, 0

    def _open_share(self, names: list[tuple[str, str]]) -> None:
        """Open one thread's files. If the threads use up handles or memory, the rows ask again one at a time."""
        with suppress(MachineError, ImportError):
            for name in names:
                self._library.probe(*name)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


def _names(refs: Iterable[Ref]) -> list[tuple[str, str]]:
    """The kind and name of each file to open. Embedded media are left out, since they are not waited for."""
    names: dict[tuple[str, str], None] = {}
    for ref in refs:
        kind, values = ref.kind, [ref.value]
        if type(ref.value) is list:
            kind, values = MODALITIES[kind].frames or kind, ref.value
        for name in values:
            if type(name) is str and len(name) <= LONGEST_PATH:
                names[kind, name] = None
    return list(names)
