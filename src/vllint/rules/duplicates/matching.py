"""From the rows' entries to the groups that hold the same text and the same media.

Entries are grouped by their signs first. A file is read whole only if its entry meets one that names another file.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice

from vllint.core.errors import VllintError
from vllint.media.analysis import Origin, digest_of
from vllint.rules.duplicates.keys import Member, Noted, RowKey, scope_of
from vllint.rules.duplicates.ledger import MASK, Ledger

_AHEAD, _THREADS, _KEPT_DIGESTS = 512, 8, 2**16


def groups(files: Sequence[Noted], *, across: bool) -> Iterator[Iterator[Member]]:
    """Each in the order of the files and their rows. `across` the training and eval sets, or else within each."""
    entries, copies = partial(_entries, files, across), dict[tuple[int, Origin], int]()
    try:
        if any(file.context.settings.similar for file in files):
            from vllint.rules.duplicates.copies import find_copies

            copies = find_copies(files, entries)
        with Ledger(files[0].scratch) as ledger:
            for index, row, line, (text, marks, tag, value) in entries():
                signs, origins, _ = zip(*marks, strict=True) if marks else ((), (), ())
                keys = signs
                if copies:
                    originals = [copies.get((scope_of(text, place), one)) for place, one in enumerate(origins)]
                    keys = tuple(original or sign for original, sign in zip(originals, signs, strict=True))
                    origins = tuple(original or one for original, one in zip(originals, origins, strict=True))
                entry = text, signs, origins, index, row, line, value
                ledger.add(hash((text, keys)) & MASK, entry, tag, hash(origins) & MASK)
            for _, group in groupby(_members(ledger), lambda pair: pair[0]):
                yield (member for _, member in group)
    except OSError as error:
        raise VllintError(f"can't compare {error.filename or 'the rows'}: {error.strerror or error}") from error


def _entries(files: Sequence[Noted], across: bool) -> Iterator[tuple[int, int, int | None, RowKey]]:
    for index, file in enumerate(files):
        side = int(file.is_eval)
        for row, line, entries in file.notes():
            for text, marks, tag, value in entries:
                yield index, row, line, (text, marks, side, value) if across else (text ^ side, marks, tag, value)


def _members(ledger: Ledger) -> Iterator[tuple[int, Member]]:
    """Each after its key. Files are read in threads, since the storage may be slow."""
    from concurrent.futures import ThreadPoolExecutor

    rows, digest = ledger.grouped(), lru_cache(_KEPT_DIGESTS)(digest_of)
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := list(islice(rows, _AHEAD)):
            origins = list({one for _, is_mixed, entry in batch if is_mixed for one in entry[2]})
            shares = [origins[first::_THREADS] for first in range(min(_THREADS, len(origins)))]
            read = pool.map(lambda share: [(one, digest(one)) for one in share], shares)
            digests = dict(pair for share in read for pair in share)
            for key, is_mixed, (text, signs, own, *rest) in batch:
                content = (text, *map(digests.__getitem__, own)) if is_mixed else (text,)
                yield key, Member(content, signs, *rest)
