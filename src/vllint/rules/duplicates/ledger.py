"""Entries on disk, each under a key. pyarrow orders and groups the keys, a range of them at a time."""

import marshal
import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Self

MASK = 2**64 - 1
_COLUMNS = ("key", "tag", "variant", "place")
_BUFFERED, _FETCHED = 2**24, 2**12  # bytes of entries; keys


class Ledger:
    """The entries wait in one file, and only those whose keys match are read back."""

    def __init__(self, scratch: str, range_bits: int = 57) -> None:
        """Keys that differ only in so many of their low bits are in memory together. The default suits hashes."""
        with ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
            self._entries = stack.enter_context(open(os.path.join(self._folder, "entries"), "wb", 2**20))
            self._stack = stack.pop_all()
        self._bits, self._size, self._flushed = range_bits, 0, 0
        self._ranges: dict[int, array[int]] = defaultdict(lambda: array("Q"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, key: int, entry: Any, tag: int | None = None, variant: int = 0) -> None:
        """The numbers have 64 bits. With no tag, the entry has one that no other has."""
        data, place = marshal.dumps(entry), self._size
        self._ranges[key >> self._bits].extend((key, place if tag is None else tag, variant, place))
        self._size += self._entries.write(len(data).to_bytes(4) + data)
        if place - self._flushed > _BUFFERED:
            self._flush()

    def ordered(self) -> Iterator[tuple[int, Any]]:
        """Every key with its entry."""
        for keys, tags, _, places in self._sorted():
            yield from ((key, entry) for key, _, entry in self._read(keys, tags, places))

    def grouped(self) -> Iterator[tuple[int, bool, Any]]:
        """The keys that have several tags: each with whether it has several variants, and its entries as added."""
        for keys, tags, variants, places in self._sorted():
            starts = _starts(keys)
            kept = _varies(tags, starts)
            yield from self._read(keys[kept], _varies(variants, starts)[kept], places[kept])

    def _flush(self) -> None:
        self._flushed = self._size
        self._entries.flush()
        for number, records in self._ranges.items():
            if records:
                with open(os.path.join(self._folder, str(number)), "ab") as file:
                    file.write(records)
                del records[:]

    def _sorted(self) -> Iterator[list[Any]]:
        """The columns of each range. The sort is stable."""
        if not self._size:
            return
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        self._flush()
        for number in sorted(self._ranges):
            records = np.fromfile(os.path.join(self._folder, str(number)), np.uint64).reshape(-1, len(_COLUMNS))
            # Through buffers, since `pa.array` and `Table.group_by` import pandas, which takes a second.
            keys = pa.Array.from_buffers(pa.uint64(), len(records), [None, pa.py_buffer(records[:, 0].copy())])
            yield list(records[np.frombuffer(pc.sort_indices(keys).buffers()[1], np.int64, len(records))].T)

    def _read(self, keys: Any, flags: Any, places: Any) -> Iterator[tuple[int, bool, Any]]:
        with open(self._entries.name, "rb", 1024) as file:
            for first in range(0, len(keys), _FETCHED):
                columns = (column[first : first + _FETCHED].tolist() for column in (keys, flags, places))
                for key, flag, place in zip(*columns, strict=True):
                    file.seek(place)
                    yield key, flag, marshal.loads(file.read(int.from_bytes(file.read(4))))


def _starts(keys: Any) -> Any:
    """Of each run of equal keys."""
    import numpy as np

    return np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1])))


def _varies(values: Any, starts: Any) -> Any:
    """For each value, whether its run has another."""
    import numpy as np

    varies = np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts)
    return np.repeat(varies, np.diff(starts, append=len(values)))
