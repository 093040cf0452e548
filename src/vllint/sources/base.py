"""What every container format provides: shards, batches of records, and a rewrite."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Protocol

MAX_ROW_BYTES = 256 * 2**20
BATCH_ROWS = 256
BATCH_BYTES = 2**20
NOWHERE = -1  # the `start` of a record that is no row, but a fault between rows


@dataclass(slots=True)
class Record:
    """One row as it is stored: `value`, or the `error` that kept it from being parsed."""

    value: Any
    error: str | None = None
    line: int | None = None  # from 1, within the shard
    start: int = 0  # `start` and `stop` locate the row for its own source's `rewrite`
    stop: int = 0
    raw: bytes = b""


class Batch(NamedTuple):
    records: list[Record]
    lines: int  # lines passed, blank ones included
    size: int  # bytes passed, for the progress bar


class Change(NamedTuple):
    """New content for the record stored at start..stop. None takes the record out."""

    start: int
    stop: int
    content: bytes | None


class RowSink(Protocol):
    """A file that collects rows taken out of datasets, in the form that they came from."""

    def add(self, stream: BinaryIO, size: int) -> None: ...

    def close(self) -> None: ...


class Source(Protocol):
    @property
    def form(self) -> str:
        """Such as "JSON Lines". Sources of one form can share a RowSink."""

    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def oddity(self) -> str | None:
        """What is unusual about the file's form, if data loaders are known to choke on it."""

    def split(self, shard_bytes: int) -> list["Shard"]: ...

    def batches(self, shard: "Shard") -> Iterator[Batch]: ...

    def encode(self, record: Record, value: Any) -> bytes:
        """`record` as it would be stored with a new value."""

    def rewrite(self, changes: Iterable[Change], output: BinaryIO, removed: RowSink | None) -> None:
        """Copy to `output` with `changes`, given in file order. Rows taken out go to `removed`."""

    def sink(self, file: BinaryIO) -> RowSink: ...


@dataclass(frozen=True)
class Shard:
    source: Source
    start: int = 0
    stop: int | None = None

    def batches(self) -> Iterator[Batch]:
        return self.source.batches(self)
