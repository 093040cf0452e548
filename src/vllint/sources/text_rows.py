"""What the text formats share: each row is a range of bytes, and the rest is copied as it stands."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

from vllint.sources import base
from vllint.sources.base import Batch, Change, Oddity, Opener, Record, fault
from vllint.sources.packing import PackedFile, copy, damage, unpacked_share


@dataclass(frozen=True)
class TextRows(PackedFile):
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

    def last_batch(self, stream: BinaryIO, lines: int = 0, *oddities: Oddity) -> Batch:
        """What holds for the file as a whole."""
        found = set(oddities)
        if self.encoding != "utf-8":
            found.add(Oddity(f"is saved as {self.encoding.upper()}", "Save the file as UTF-8."))
        problem = damage(stream)
        return Batch([fault(problem)] if problem else [], lines, 0, found)


def batched(records: Iterator[Record], stream: BinaryIO, start: int = 0) -> Iterator[Batch]:
    rows: list[Record] = []
    first = done = start
    for record in records:
        rows.append(record)
        if len(rows) == base.BATCH_ROWS or record.stop - first >= base.BATCH_BYTES:
            first = max(record.stop, first)
            reached = unpacked_share(stream, first)
            yield Batch(rows, 0, reached - done)
            rows, done = [], reached
    if rows:
        yield Batch(rows, 0, max(unpacked_share(stream, rows[-1].stop) - done, 0))


class TextSink:
    """Rows as they stood. With no `between`, a line end is added only where the next row needs one."""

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
