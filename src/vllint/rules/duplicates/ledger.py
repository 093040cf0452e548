"""Sort and group more records than fit in memory, by 64-bit keys, a range of keys at a time."""

import marshal
import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

MASK = 2**64 - 1
_COLUMNS = ("key", "tag", "variant", "place")
_BUFFERED, _FETCHED = 2**24, 2**12  # bytes of records; keys


class Ledger(ExitStack):
    """Records in a file on disk, each under a key. Only those that are asked for are read back."""

    def __init__(self, scratch: str, range_bits: int = 57) -> None:
        """Keys that differ only in their low `range_bits` are in memory together. The default suits hashes."""
        super().__init__()
        self._folder = self.enter_context(tempfile.TemporaryDirectory(dir=scratch))
        self._records = self.enter_context(open(os.path.join(self._folder, "records"), "wb", 2**20))  # noqa: SIM115
        self._bits, self._size, self._flushed = range_bits, 0, 0
        self._ranges: dict[int, array[int]] = defaultdict(lambda: array("Q"))

    def add(self, key: int, record: Any, tag: int | None = None, variant: int = 0) -> None:
        """Store a record. The numbers have 64 bits. Without a tag, it gets one that no other record has."""
        data, place = marshal.dumps(record), self._size
        self._ranges[key >> self._bits].extend((key, place if tag is None else tag, variant, place))
        self._size += self._records.write(len(data).to_bytes(4) + data)
        if place - self._flushed > _BUFFERED:
            self._flush()

    def ordered(self) -> Iterator[tuple[int, Any]]:
        """Every key with its record, sorted by key."""
        for keys, tags, _, places in self._sorted():
            yield from ((key, record) for key, _, record in self._read(keys, tags, places))

    def grouped(self) -> Iterator[tuple[int, bool, Any]]:
        """The records whose key has several tags, each after its key and whether that has several variants."""
        for keys, tags, variants, places in self._sorted():
            kept = _varies(tags, keys)
            yield from self._read(keys[kept], _varies(variants, keys)[kept], places[kept])

    def _flush(self) -> None:
        self._flushed = self._size
        self._records.flush()
        for number, records in self._ranges.items():
            if records:
                with open(os.path.join(self._folder, str(number)), "ab") as file:
                    file.write(records)
                del records[:]

    def _sorted(self) -> Iterator[list[Any]]:
        """The columns of each range, sorted by key and then in the order of adding."""
        if not self._size:
            return
        import numpy as np

        self._flush()
        for number in sorted(self._ranges):
            records = np.fromfile(os.path.join(self._folder, str(number)), np.uint64).reshape(-1, len(_COLUMNS))
            yield list(records[np.argsort(records[:, 0], kind="stable")].T)

    def _read(self, keys: Any, flags: Any, places: Any) -> Iterator[tuple[int, bool, Any]]:
        with open(self._records.name, "rb", 1024) as file:
            for first in range(0, len(keys), _FETCHED):
                columns = (column[first : first + _FETCHED].tolist() for column in (keys, flags, places))
                for key, flag, place in zip(*columns, strict=True):
                    file.seek(place)
                    yield key, flag, marshal.loads(file.read(int.from_bytes(file.read(4))))


def _varies(values: Any, keys: Any) -> Any:
    """For each value, whether another under the same key differs from it. The keys are sorted."""
    import numpy as np

    starts = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1])))
    varies = np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts)
    return np.repeat(varies, np.diff(starts, append=len(values)))
