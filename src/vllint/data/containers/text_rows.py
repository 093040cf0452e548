"""The base class of the text formats, which reads their rows in batches and rewrites them as byte ranges."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, BinaryIO

from vllint.data.containers import base, json_text
from vllint.data.containers.base import BadSplitError, Batch, Change, Oddity, Opener, Record, Shard, fault
from vllint.data.containers.compression import PackedFile, copy, damage


@dataclass(frozen=True)
class TextRows(PackedFile):
    """A text file in which each row is a range of bytes. A rewrite copies all the rest as it stands."""

    can_extract = True

    def extract(self, records: list[Record], file: Any) -> None:
        with closing(self.sink(file)) as sink:
            for record in records:
                sink.add(io.BytesIO(record.raw), len(record.raw))

    def encode(self, record: Record, value: Any) -> bytes:
        return json_text.patch(record.raw, record.value, value)

    def rewrite(self, changes: Iterable[Change], opener: Opener, removed: "TextSink | None") -> None:
        position = 0
        with self.writer(opener("")) as write, self.open_whole() as stream:
            for start, stop, content in changes:
                copy(stream, start - position, write)
                if content is not None:
                    copy(stream, stop - start, len)
                    write(content)
                elif removed is not None:
                    removed.add(stream, stop - start)
                position = stop
            copy(stream, None, write)

    def sink(self, file: BinaryIO) -> "TextSink":
        return TextSink(self, file)

    def batches(self, shard: Shard) -> Iterator[Batch]:
        end = Batch([])
        rows: list[Record] = []
        first, done, stop = shard.start, 0, math.inf if shard.stop is None else shard.stop
        with self.open_shard(shard) as (stream, share):
            for record in self.records(stream, shard.start, end):
                if record.start == stop:
                    end.lines = (record.line or 1) - 1
                    break
                if record.stop > stop:
                    raise BadSplitError
                rows.append(record)
                if len(rows) == base.BATCH_ROWS or record.stop - first >= base.TEXT_BYTES:
                    first = max(record.stop, first)
                    yield Batch(rows, 0, (reached := share(first)) - done)
                    rows, done = [], reached
            else:
                if shard.stop is not None:
                    raise BadSplitError
                if problem := damage(stream):
                    end.records.append(fault(problem))
        if rows:
            yield Batch(rows, 0, max(shard.size - done, 0))
        if self.encoding != "utf-8":
            end.oddities.add(Oddity(f"is saved as {self.encoding.upper()}", "Save the file as UTF-8."))
        yield end

    def records(self, stream: BinaryIO, start: int, end: Batch) -> Iterator[Record]:
        """Yield the rows of a stream that stands at `start`. Oddities go into `end`, and at last the lines passed."""
        raise NotImplementedError


def run_together(line: int | None) -> Record:
    """The fault that follows a broken record, which would otherwise be counted and quarantined as one row."""
    return fault("not JSON: several rows run together here, so they were not read", line)


class TextSink:
    """Collects rows as they stood. With no `between`, a line end is added only where the next row needs one."""

    def __init__(
        self, like: PackedFile, file: BinaryIO, opening: bytes = b"", between: bytes = b"", closing: bytes = b""
    ) -> None:
        self._stack = ExitStack()
        self._out = self._stack.enter_context(like.writer(file))
        self._between, self._closing = between, closing
        self._last = b""
        self._out(("\ufeff".encode() if like.encoding != "utf-8" else b"") + opening)

    def add(self, stream: BinaryIO, size: int) -> None:
        if self._last:
            self._out(self._between or (b"" if self._last in b"\r\n" else b"\n"))
        copy(stream, size, self._write)

    def close(self) -> None:
        self._out(self._closing)
        self._stack.close()

    def _write(self, data: bytes) -> Any:
        self._out(data)
        self._last = data[-1:]
