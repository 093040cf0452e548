"""Arrow files, in the streaming form that `datasets` writes or the random-access one (Feather)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa

from vllint.errors import VllintError
from vllint.sources import arrow_rows
from vllint.sources.base import Batch, Change, Opener, Shard, fault
from vllint.sources.packing import Writable
from vllint.wording import first_line

FILE_MAGIC = b"ARROW1"
_FRAMES = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}
_ERRORS = (pa.ArrowException, OSError, UnicodeError)


@dataclass(frozen=True)
class ArrowFile(arrow_rows.TableFile):
    form = "Arrow"

    @cached_property
    def schema(self) -> Any:
        with self._open() as (schema, _):
            return schema

    @cached_property
    def _is_random_access(self) -> bool:
        with arrow_rows.native_file(self.location) as file:
            return bool(file.read(len(FILE_MAGIC)) == FILE_MAGIC)

    def batches(self, shard: Shard) -> Iterator[Batch]:
        row = 0
        with self._open() as (_, batches):
            try:
                for batch in batches:
                    yield from arrow_rows.batches_of(batch, row, self, batch.nbytes)
                    row += batch.num_rows
            except _ERRORS as error:
                yield Batch([fault(f"the file is cut short or damaged after row {row}: {first_line(error)}")])

    def rewrite(self, changes: Iterable[Change], opener: Opener, removed: Any) -> None:
        self.copy_to(opener(""), arrow_rows.Patcher(changes, removed))

    def copy_to(self, output: BinaryIO, patcher: arrow_rows.Patcher) -> None:
        try:
            with self._open() as (_, batches), self.sink(output) as writer:
                for batch in batches:
                    writer.write(patcher.patched(batch))
        except pa.ArrowException as error:
            raise VllintError(f"nothing was written: {self.path} can't be copied: {first_line(error)}") from error

    def sink(self, file: BinaryIO) -> Any:
        new = pa.ipc.new_file if self._is_random_access else pa.ipc.new_stream
        options = pa.ipc.IpcWriteOptions(compression=self._buffer_compression())
        return new(pa.PythonFile(Writable(file.write), "w"), self.schema, options=options)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Iterable[Any]]]:
        with arrow_rows.native_file(self.location) as file:
            try:
                reader = (pa.ipc.open_file if self._is_random_access else pa.ipc.open_stream)(file)
                reader.schema.names  # noqa: B018 (fails here on names that are not UTF-8)
            except _ERRORS as error:
                raise VllintError(
                    f"{self.path} is an Arrow file that is cut short or damaged: {first_line(error)}"
                ) from error
            yield (
                reader.schema,
                map(reader.get_batch, range(reader.num_record_batches)) if self._is_random_access else reader,
            )

    def _buffer_compression(self) -> str | None:
        """pyarrow does not report it. A compressed buffer is its length, and then a frame of its codec."""
        with arrow_rows.native_file(self.location) as file:
            file.seek(8 if self._is_random_access else 0)
            for message in pa.ipc.MessageReader.open_stream(file):
                if message.body is not None and message.body.size >= 12:
                    return _FRAMES.get(message.body.slice(8, 4).to_pybytes())
        return None


detect = ArrowFile.detect
