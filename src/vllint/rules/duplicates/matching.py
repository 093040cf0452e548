"""Group the rows that have the same text and the same media.

Rows are grouped by quick digests of their files. A file is read whole only if its group names another file too.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from vllint.core.errors import VllintError
from vllint.media.analysis import Origin, digest_of
from vllint.rules.base import NotedFile
from vllint.rules.duplicates.content import RowKey, scope_of
from vllint.rules.duplicates.ledger import MASK, Ledger

_AHEAD, _THREADS, _KEPT_DIGESTS = 512, 8, 2**16


class Member(NamedTuple):
    """A row in a group of equal keys."""

    content: tuple[int, ...]  # equal for the members whose text and media really are the same
    signs: tuple[int, ...]  # quick digests of its files; if they differ, its images only look alike
    file: int
    row: int
    line: int | None
    value: Any  # that of its key


def groups(files: Sequence[NotedFile], *, across: bool) -> Iterator[Iterator[Member]]:
    """Each group's members, in file order. They are found `across` the training and eval sets, or within each."""
    row_keys, copies = partial(_row_keys, files, across), dict[tuple[int, Origin], int]()
    try:
        if any(file.context.settings.similar for file in files):
            from vllint.rules.duplicates.copies import find_copies

            copies = find_copies(files, row_keys)
        with Ledger(files[0].scratch) as ledger:
            for index, row, line, (text, marks, tag, value) in row_keys():
                signs, origins, _ = zip(*marks, strict=True) if marks else ((), (), ())
                keys = signs
                if copies:
                    originals = [copies.get((scope_of(text, place), one)) for place, one in enumerate(origins)]
                    keys = tuple(original or sign for original, sign in zip(originals, signs, strict=True))
                    origins = tuple(original or one for original, one in zip(originals, origins, strict=True))
                record = text, signs, origins, index, row, line, value
                ledger.add(hash((text, keys)) & MASK, record, tag, hash(origins) & MASK)
            for _, group in groupby(_members(ledger), lambda pair: pair[0]):
                yield (member for _, member in group)
    except OSError as error:
        raise VllintError(f"can't compare {error.filename or 'the rows'}: {error.strerror or error}") from error


def _row_keys(files: Sequence[NotedFile], across: bool) -> Iterator[tuple[int, int, int | None, RowKey]]:
    for index, file in enumerate(files):
        side = int(file.is_eval)
        for row, line, row_keys in file.notes():
            for text, marks, tag, value in row_keys:
                yield index, row, line, (text, marks, side, value) if across else (text ^ side, marks, tag, value)


def _members(ledger: Ledger) -> Iterator[tuple[int, Member]]:
    """The members of all groups, each after its key. Files are read in threads, since the storage may be slow."""
    from concurrent.futures import ThreadPoolExecutor

    rows, digest = ledger.grouped(), lru_cache(_KEPT_DIGESTS)(digest_of)
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := list(islice(rows, _AHEAD)):
            origins = list({one for _, is_mixed, record in batch if is_mixed for one in record[2]})
            shares = [origins[first::_THREADS] for first in range(min(_THREADS, len(origins)))]
            read = pool.map(lambda share: [(one, digest(one)) for one in share], shares)
            digests = dict(pair for share in read for pair in share)
            for key, is_mixed, (text, signs, files, *rest) in batch:
                content = (text, *map(digests.__getitem__, files)) if is_mixed else (text,)
                yield key, Member(content, signs, *rest)
