"""Parquet, Arrow and saved datasets, copied with one more column."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from vllint.commands.export import saved
from vllint.data.containers.arrow_ipc import FILE_MAGIC, ArrowFile
from vllint.data.containers.arrow_rows import native_file
from vllint.data.containers.base import Source
from vllint.data.containers.parquet import Parquet
from vllint.data.containers.saved_dataset import SavedDataset

_GROUP_BYTES, _READ_BYTES = 2**25, 2**21


def copy_table(source: Source, column: str, values: Iterator[int], path: str) -> None:
    """Copy the source to `path` with these values as its last column, in place of any column of that name."""
    parts = source.parts if isinstance(source, SavedDataset) else (source,)
    assert isinstance(parts[0], ArrowFile | Parquet)
    names = [name for name in parts[0].schema.names if name != column]
    schema = pa.schema([*map(parts[0].schema.field, names), (column, pa.int64())], parts[0].schema.metadata)
    batches = (
        [*map(batch.column, names), pa.array(list(islice(values, batch.num_rows)), pa.int64())]
        for part in parts
        for batch in _batches(part)
    )
    if isinstance(source, SavedDataset):
        saved.write_split(path, schema, batches)
        return
    with open(path, "wb") as file, _writer(source, file, schema) as writer:
        waiting, size = [], 0
        for columns in batches:
            waiting.append(pa.RecordBatch.from_arrays(columns, schema=schema))
            if (size := size + waiting[-1].nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(waiting))
                waiting, size = [], 0
        if waiting:
            writer.write_table(pa.Table.from_batches(waiting))


def _batches(source: Source) -> Iterator[Any]:
    with native_file(source.files[0]) as file:
        if not isinstance(source, Parquet):
            reader = (pa.ipc.open_file if _is_random_access(source) else pa.ipc.open_stream)(file)
            is_stream = isinstance(reader, pa.RecordBatchReader)
            yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
            return
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        for index, group in enumerate(source.groups()):
            rows = min(max(_READ_BYTES * group.rows // group.decoded, 1), 1024)
            yield from parquet.iter_batches(rows, [index], use_threads=False)


def _writer(source: Source, file: BinaryIO, schema: Any) -> Any:
    if isinstance(source, Parquet):
        return pq.ParquetWriter(file, schema, write_batch_size=16)  # so that a page of images stays small
    return (pa.ipc.new_file if _is_random_access(source) else pa.ipc.new_stream)(file, schema)


def _is_random_access(source: Source) -> bool:
    with native_file(source.files[0]) as file:
        return bool(file.read(len(FILE_MAGIC)) == FILE_MAGIC)
