"""Rows that a program hands over: any iterable of dicts, or a `datasets.Dataset`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from vllint.sources.base import Batch, Record, Shard, Source

_ROWS = 32  # they may hold decoded images


@dataclass(frozen=True, eq=False)
class InMemory(Source):
    # The first rows are read twice, to guess the model and to scan them; an iterator gives them only once.
    head: list[Any]
    rest: Iterator[Any]
    in_tables: bool
    again: Any  # a list or a Dataset, from which a report reads some rows a second time
    form = "rows in memory"
    folders = ("",)
    is_local_only = is_read_once = True

    @staticmethod
    def of(rows: Iterable[Any], max_row_bytes: int) -> "InMemory":
        dataset: Any = rows
        in_tables = hasattr(dataset, "with_format") and hasattr(dataset, "features")
        if isinstance(rows, Sequence) or (in_tables and isinstance(rows, Sized)):
            return InMemory("<rows>", 0, max_row_bytes, [], iter(()), in_tables, rows)
        rest = _parts(dataset, in_tables)
        head = list(islice(rest, 1 if in_tables else _ROWS))
        return InMemory("<rows>", 0, max_row_bytes, head, rest, in_tables, None)

    def batches(self, shard: Shard) -> Iterator[Batch]:
        rows = chain(self.head, self.rest) if self.again is None else _parts(self.again, self.in_tables)
        if self.in_tables:
            from vllint.sources.arrow_rows import batches_of

            for table in rows:
                yield from batches_of(table, 0, self)
        else:
            while records := [Record(_plain(row)) for row in islice(rows, _ROWS)]:
                yield Batch(records)


def _parts(rows: Any, in_tables: bool) -> Iterator[Any]:
    """As Arrow, media stay paths or bytes: a bad file is then a finding, not an exception."""
    parts: Iterable[Any] = rows.with_format("arrow").iter(batch_size=64) if in_tables else rows
    return iter(parts)


def _plain(row: Any) -> Any:
    """A dict, with tensors and tuples as lists. Pixel values are only counted, so they stay as they are."""
    if not isinstance(row, Mapping):
        return _listed(row, 9) if isinstance(row, list | tuple) else row
    return {key: value if str(key).startswith("pixel_values") else _listed(value, 8) for key, value in row.items()}


def _listed(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        return {key: _listed(inner, depth - 1) for key, inner in value.items()}
    if isinstance(value, list | tuple) and depth:
        flat = not value or type(value[0]) in (int, float)
        return list(value) if flat else [_listed(inner, depth - 1) for inner in value]
    if not hasattr(value, "tolist") or not depth:
        return value
    if getattr(value, "ndim", 0) >= 3 and "uint8" in str(getattr(value, "dtype", "")):
        return value  # decoded media
    return _listed(value.tolist(), depth - 1)
