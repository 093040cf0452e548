"""From the rows' entries to the groups that hold the same text and the same media.

Entries are grouped by their signs first. A file is read whole only if its entry meets one that names another file.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple, Protocol, TypeAlias

from vllint.compare.ledger import Ledger
from vllint.errors import VllintError
from vllint.measure.row import AnyRow, Context
from vllint.media.study import Mark, digest_of

# A digest of the text; the media; a tag, where only groups with several tags matter; and what the rule wants back.
Entry: TypeAlias = tuple[int, tuple[Mark, ...], int | None, Any]

MASK = 2**64 - 1
_AHEAD, _THREADS, _KEPT_DIGESTS = 512, 8, 2**16


class Noted(Protocol):
    @property
    def notes(self) -> Callable[[], Iterable[tuple[int, int | None, list[Entry]]]]: ...
    @property
    def rows(self) -> Callable[[Iterable[int]], Iterator[tuple[int, AnyRow]]]: ...
    @property
    def context(self) -> Context: ...
    @property
    def is_eval(self) -> bool: ...
    @property
    def scratch(self) -> str: ...


class Member(NamedTuple):
    content: tuple[int, ...]  # members of a group that have the same are the same
    signs: tuple[int, ...]  # if those differ, the pictures only look alike
    file: int
    row: int
    line: int | None
    value: Any


def groups(files: Sequence[Noted], *, across: bool) -> Iterator[Iterator[Member]]:
    """Each in the order of the files and their rows. `across` the training and eval sets, or else within each."""
    from concurrent.futures import ThreadPoolExecutor

    from vllint.compare.copies import find_copies, scope_of

    scratch, digest = files[0].scratch, lru_cache(_KEPT_DIGESTS)(digest_of)
    try:
        is_similar = any(file.context.settings.similar for file in files)
        copies = find_copies(files, lambda: _entries(files, across)) if is_similar else {}
        with Ledger(scratch) as ledger, ThreadPoolExecutor(_THREADS) as pool:
            for index, row, line, (text, marks, tag, value) in _entries(files, across):
                signs = keys = tuple([mark[0] for mark in marks])
                origins = tuple([mark[1] for mark in marks])
                if copies:
                    firsts = [copies.get((scope_of(text, place), one)) for place, one in enumerate(origins)]
                    keys = tuple(first or sign for first, sign in zip(firsts, signs, strict=True))
                    origins = tuple(first or one for first, one in zip(firsts, origins, strict=True))
                entry = text, signs, origins, index, row, line, value
                ledger.add(hash((text, keys)) & MASK, entry, tag, hash(origins) & MASK)

            def members() -> Iterator[tuple[int, Member]]:
                rows = ledger.grouped()
                while batch := list(islice(rows, _AHEAD)):
                    paths = list({one for _, is_mixed, entry in batch if is_mixed for one in entry[2]})
                    shares = [paths[first::_THREADS] for first in range(min(_THREADS, len(paths)))]
                    read = pool.map(lambda share: [(one, digest(one)) for one in share], shares)
                    digests = dict(pair for share in read for pair in share)
                    for key, is_mixed, (text, signs, origins, *rest) in batch:
                        content = (text, *map(digests.__getitem__, origins)) if is_mixed else (text,)
                        yield key, Member(content, signs, *rest)

            for _, group in groupby(members(), lambda pair: pair[0]):
                yield (member for _, member in group)
    except OSError as error:
        raise VllintError(f"can't compare {error.filename or 'the rows'}: {error.strerror or error}") from error


def _entries(files: Sequence[Noted], across: bool) -> Iterator[tuple[int, int, int | None, Entry]]:
    for index, file in enumerate(files):
        side = int(file.is_eval)
        for row, line, entries in file.notes():
            for text, marks, tag, value in entries:
                yield index, row, line, (text, marks, side, value) if across else (text ^ side, marks, tag, value)
