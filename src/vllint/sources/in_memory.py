"""Rows that a program hands over: any iterable of dicts, or a `datasets.Dataset`."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, BinaryIO, NoReturn

from vllint.errors import VllintError
from vllint.sources.base import BATCH_ROWS, Batch, Change, Record, RowSink, Shard


class InMemory:
    form = "rows in memory"
    path = "<rows>"
    size = 0
    oddity = None

    def __init__(self, rows: Iterable[Any]) -> None:
        self._rest = iter(_undecoded(rows))
        # The first batch is read twice, to guess the model and to scan it; an iterator gives it only once.
        self._head = list(islice(self._rest, BATCH_ROWS))

    def split(self, shard_bytes: int) -> list[Shard]:
        return [Shard(self)]

    def batches(self, shard: Shard) -> Iterator[Batch]:
        rows = chain(self._head, self._rest)
        while records := [Record(_plain(row)) for row in islice(rows, BATCH_ROWS)]:
            yield Batch(records, 0, 0)

    def encode(self, record: Record, value: Any) -> bytes:
        self._refuse()

    def rewrite(self, changes: Iterable[Change], output: BinaryIO, removed: RowSink | None) -> None:
        self._refuse()

    def sink(self, file: BinaryIO) -> RowSink:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise VllintError("rows in memory can't be rewritten")


def _undecoded(rows: Any) -> Any:
    """A Dataset with its media left as paths or bytes: a bad file is then a finding, not an exception."""
    if not hasattr(rows, "with_format") or not hasattr(rows, "features"):
        return rows
    tables = rows.with_format("arrow").iter(batch_size=32)
    return (row for table in tables for row in table.to_pylist())


def _plain(row: Any) -> Any:
    """A dict, with tensors and tuples as lists. Pixel values are only counted, so they stay as they are."""
    if not isinstance(row, Mapping):
        return row
    return {key: value if str(key).startswith("pixel_values") else _listed(value, 8) for key, value in row.items()}


def _listed(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        return {key: _listed(inner, depth - 1) for key, inner in value.items()}
    if isinstance(value, list | tuple) and depth:
        flat = not value or type(value[0]) in (int, float)
        return list(value) if flat else [_listed(inner, depth - 1) for inner in value]
    if not hasattr(value, "tolist"):
        return value
    if getattr(value, "ndim", 0) >= 3 and "uint8" in str(getattr(value, "dtype", "")):
        return value  # decoded media
    return _listed(value.tolist(), depth - 1) if depth else value
