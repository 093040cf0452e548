"""Reads and rewrites Arrow files."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa

from vllint.core import storage
from vllint.core.errors import VllintError
from vllint.core.retries import retried
from vllint.data.containers import arrow_rows
from vllint.data.containers.arrow_rows import Group, TableShard
from vllint.data.containers.base import BadSplitError, Batch, Change, Opener, Shard, as_damage, fault
from vllint.data.containers.compression import Writable

FILE_MAGIC = b"ARROW1"
_FRAMES = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}
_ERRORS = (pa.ArrowException, OSError, UnicodeError)


@dataclass(frozen=True)
class ArrowFile(arrow_rows.TableFile):
    """An Arrow file, in the streaming form that `datasets` writes or the random-access one (Feather)."""

    form = "Arrow"

    @cached_property
    def schema(self) -> Any:
        with self._file() as (file, _):
            return self._reader(file).schema

    @cached_property
    def _is_random_access(self) -> bool:
        with arrow_rows.native_file(self.location) as file:
            return bool(file.read(len(FILE_MAGIC)) == FILE_MAGIC)

    def groups(self) -> Iterator[Group]:
        light = [index for index, field in enumerate(self.schema) if "binary" not in str(field.type)]
        with suppress(*_ERRORS), self._file() as (file, release):  # the last shard meets damage
            is_packed = self._buffer_compression() is not None
            for place, size, batch in self._read(file, 0, light[:1] or [0]):
                release()
                yield Group(place, batch.num_rows, size, size if is_packed else 0)

    def split(self, shard_bytes: int) -> Iterator[TableShard]:
        # A store would be read twice, and a stream's dictionaries are scattered through it.
        is_tied = storage.is_url(self.location) or (not self._is_random_access and "dictionary<" in str(self.schema))
        yield from [self.whole()] if is_tied else super().split(shard_bytes)

    def batches(self, shard: Shard) -> Iterator[Batch]:
        assert isinstance(shard, TableShard)
        row = shard.first_row
        with self._file() as (file, release):
            try:
                for _, size, batch in self._read(file, shard.place):
                    for rows in shard.take(batch, row, size):
                        yield rows
                        release()
                    if shard.ends_by(row := row + batch.num_rows):
                        return
            except _ERRORS as error:
                yield Batch([fault(f"the file is cut short or damaged after row {row}: {as_damage(error, self)}")])
        if shard.stop is not None or row < shard.start:
            raise BadSplitError

    def rewrite(self, changes: Iterable[Change], opener: Opener, removed: Any) -> None:
        self.copy_to(opener(""), arrow_rows.Patcher(changes, removed))

    def copy_to(self, output: BinaryIO, patcher: arrow_rows.Patcher) -> None:
        try:
            with arrow_rows.native_file(self.location) as file, self.sink(output) as writer:
                for _, _, batch in self._read(file):
                    arrow_rows.check_structure(batch)
                    writer.write(patcher.patched(batch))
                if not self._is_random_access and file.read(1):
                    raise pa.ArrowInvalid("more data follows the end of its stream, as in files that were joined")
        except _ERRORS as error:
            if isinstance(error, OSError) and error.errno:  # from writing, since a failed read is no OSError
                raise
            raise VllintError(f"nothing was written: {self.path} can't be copied: {as_damage(error, self)}") from error

    def sink(self, file: BinaryIO) -> Any:
        new = pa.ipc.new_file if self._is_random_access else pa.ipc.new_stream
        options = pa.ipc.IpcWriteOptions(compression=self._buffer_compression())
        return new(pa.PythonFile(Writable(file.write), "w"), self.schema, options=options)

    @contextmanager
    def _file(self) -> Iterator[tuple[Any, Callable[[], object]]]:
        """Map the file if possible. Also gives a function that frees the pages read, or they would count as memory."""
        if storage.is_url(self.location) or not self.size or not hasattr(mmap, "MADV_DONTNEED"):
            with arrow_rows.native_file(self.location) as file:
                yield file, lambda: None
        else:
            mapped = retried(self.path, _mapped, self.location)
            yield pa.BufferReader(mapped), lambda: mapped.madvise(mmap.MADV_DONTNEED)

    def _reader(self, file: Any, columns: list[int] | None = None) -> Any:
        try:
            options = pa.ipc.IpcReadOptions(included_fields=columns)
            reader = (pa.ipc.open_file if self._is_random_access else pa.ipc.open_stream)(file, options=options)
            reader.schema.names  # noqa: B018 (fails here on names that are not UTF-8)
        except _ERRORS as error:
            why = as_damage(error, self)
            raise VllintError(f"{self.path} is an Arrow file that is cut short or damaged: {why}") from error
        return reader

    def _read(self, file: Any, place: int = 0, columns: list[int] | None = None) -> Iterator[tuple[int, int, Any]]:
        """Yield the place, the size and the content of each record batch from `place` on."""
        reader = self._reader(file, columns)
        if self._is_random_access:
            for index in range(place, reader.num_record_batches):
                yield index, self.size // reader.num_record_batches, reader.get_batch(index)
        else:
            place = file.seek(place or file.tell())
            for batch in reader:
                yield place, file.tell() - place, batch
                place = file.tell()

    def _buffer_compression(self) -> str | None:
        """Find the codec, which pyarrow does not report, from the first buffer's magic number."""
        with self._file() as (file, _):
            file.seek(8 if self._is_random_access else 0)
            for message in pa.ipc.MessageReader.open_stream(file):
                if message.body is not None and message.body.size >= 12:
                    return _FRAMES.get(message.body.slice(8, 4).to_pybytes())
        return None


detect = ArrowFile.detect


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
