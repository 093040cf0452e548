"""Reads and rewrites Parquet files, a few rows at a time."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from vllint.core.errors import VllintError
from vllint.data.containers import arrow_rows, base
from vllint.data.containers.arrow_rows import Group, TableShard
from vllint.data.containers.base import BadSplitError, Batch, Change, Opener, Shard, as_damage, fault
from vllint.data.containers.compression import CHUNK, Writable

_GROUP_BYTES = 2**27  # a larger row group is rewritten as several
_SHORT = "it holds fewer rows than it declares"
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


@dataclass(frozen=True)
class Parquet(arrow_rows.TableFile):
    """A Parquet file."""

    form = "Parquet"

    @cached_property
    def schema(self) -> Any:
        with self._open() as file:
            return file.schema_arrow

    def groups(self) -> Iterator[Group]:
        with self._open() as file:
            for index, group in enumerate(map(file.metadata.row_group, range(file.num_row_groups))):
                yield Group(index, group.num_rows, _packed_size(group), max(group.total_byte_size, 1))

    def batches(self, shard: Shard) -> Iterator[Batch]:
        assert isinstance(shard, TableShard)
        row = shard.first_row
        with self._open() as file:
            for index in range(shard.place, file.num_row_groups):
                group = file.metadata.row_group(index)
                end, size = row + group.num_rows, _packed_size(group)
                is_shared = row < shard.start or shard.ends_by(end - 1)
                problem = _SHORT
                try:
                    if group.total_byte_size > self.max_row_bytes * group.num_rows > 0:
                        raise pa.ArrowInvalid(self.too_large())
                    for batch in _group_batches(file, index):
                        yield from shard.take(batch, row, size * batch.num_rows // group.num_rows)
                        if shard.ends_by(row := row + batch.num_rows):
                            return
                except (pa.ArrowException, OSError, UnicodeError) as error:
                    problem = as_damage(error, self)
                if row < end and is_shared:
                    raise BadSplitError
                if row < end:
                    yield Batch([fault(f"rows {row} to {end - 1} can't be read: {problem}")], lost=end - row)
                if shard.ends_by(row := end):
                    return

    def rewrite(self, changes: Iterable[Change], opener: Opener, removed: Any) -> None:
        patcher = arrow_rows.Patcher(changes, removed)
        try:
            self._check_old_timestamps()
            with self._open() as file, closing(_GroupWriter(file, opener(""))) as writer:
                for index in range(file.num_row_groups):
                    left = file.metadata.row_group(index).num_rows
                    for batch in _group_batches(file, index):
                        writer.write(patcher.patched(batch))
                        left -= batch.num_rows
                    if left:  # the changes would land on other rows
                        raise pa.ArrowInvalid(_SHORT)
                    writer.end_group()
        except pa.ArrowException as error:
            raise VllintError(f"nothing was written: {self.path} can't be copied: {as_damage(error, self)}") from error

    def sink(self, file: BinaryIO) -> "_GroupWriter":
        with self._open() as original:
            return _GroupWriter(original, file)

    def _check_old_timestamps(self) -> None:
        """Refuse Spark's INT96 dates such as 9999-12-31, which silently wrap round as nanoseconds."""
        with self._open() as file, self._open(coerce_int96_timestamp_unit="us") as wide:
            leaves = map(file.schema.column, range(len(file.schema)))
            names = list({leaf.path for leaf in leaves if leaf.physical_type == "INT96"})
            for index in range(file.num_row_groups if names else 0):
                read, true = (one.read_row_group(index, names, use_threads=False) for one in (file, wide))
                if not read.cast(true.schema, safe=False).equals(true):
                    raise pa.ArrowInvalid("it holds an INT96 timestamp outside the years 1677 to 2262")

    def _open(self, **options: str) -> Any:
        try:
            return pq.ParquetFile(arrow_rows.native_file(self.location), buffer_size=CHUNK, pre_buffer=False, **options)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            why = as_damage(error, self)
            raise VllintError(f"{self.path} is a Parquet file that is cut short or damaged: {why}") from error


detect = Parquet.detect


def _packed_size(group: Any) -> int:
    return sum(group.column(index).total_compressed_size for index in range(group.num_columns))


def _group_batches(file: Any, index: int) -> Iterator[Any]:
    """Read a row group in batches sized by its first row, since a repeated image looks tiny in the metadata."""
    group = file.metadata.row_group(index)
    values = sum(group.column(column).num_values for column in range(group.num_columns))
    each = max(group.total_byte_size, 8 * values) // max(group.num_rows, 1)
    row = step = 0
    # One reader, whose batch size changes after the first row: a second would decode the first page again.
    for batch in file.iter_batches(1, [index], use_threads=False):
        step = step or max(1, min(base.TABLE_ROWS, 2 * base.BATCH_BYTES // max(each, batch.nbytes, 1)))
        row += batch.num_rows
        file.reader.set_batch_size(step - row % step)
        if group.total_byte_size > _GROUP_BYTES:  # keeping freed pages saves time, but these are too large
            pa.default_memory_pool().release_unused()
        yield batch


class _GroupWriter:
    """Writes with another file's schema, metadata and compression."""

    def __init__(self, like: Any, output: BinaryIO) -> None:
        metadata, leaves = like.metadata, [like.schema.column(index) for index in range(len(like.schema))]
        first = metadata.row_group(0) if metadata.num_row_groups else None
        chunks = [first.column(index) for index in range(first.num_columns)] if first else []
        codecs = {chunk.path_in_schema: _CODECS.get(chunk.compression, chunk.compression) for chunk in chunks}
        # The footer may hold keys that the stored Arrow schema lacks.
        notes = {key: value for key, value in (metadata.metadata or {}).items() if key != b"ARROW:schema"}
        self._writer = pq.ParquetWriter(
            pa.PythonFile(Writable(output.write), "w"),
            like.schema_arrow.with_metadata(notes | (like.schema_arrow.metadata or {})),
            compression=codecs if len(set(codecs.values())) > 1 else next(iter(codecs.values()), "SNAPPY"),
            use_compliant_nested_type=not any(".list.item" in leaf.path for leaf in leaves),
            use_deprecated_int96_timestamps=any(leaf.physical_type == "INT96" for leaf in leaves),
            write_batch_size=16,  # so that a page of images stays small
        )
        self._pending: list[Any] = []
        self._bytes = 0

    def write(self, batch: Any) -> None:
        self._pending.append(batch)
        self._bytes += batch.nbytes
        if self._bytes > _GROUP_BYTES:
            self.end_group()

    def end_group(self) -> None:
        if rows := sum(batch.num_rows for batch in self._pending):
            self._writer.write_table(pa.Table.from_batches(self._pending), row_group_size=rows)
        self._pending, self._bytes = [], 0

    def close(self) -> None:
        with self._writer:
            self.end_group()
