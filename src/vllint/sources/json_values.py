"""A JSON array of rows, or indented objects one after another. Streamed, as one shard."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from vllint.sources import base, json_text
from vllint.sources.base import Batch, Change, Record, RowSink, Shard
from vllint.sources.json_scanner import Scanner
from vllint.sources.json_source import JsonSource, TextSink
from vllint.sources.text_file import copy


@dataclass(frozen=True)
class JsonValues(JsonSource):
    in_array: bool

    @property
    def form(self) -> str:
        return "a JSON array" if self.in_array else "a series of JSON objects"

    def split(self, shard_bytes: int) -> list[Shard]:
        return [Shard(self)]

    def batches(self, shard: Shard) -> Iterator[Batch]:
        with self.file.open() as stream:
            scanner = Scanner(stream)
            records: list[Record] = []
            line, position = 1, 0
            for record in _array(scanner) if self.in_array else _sequence(scanner):
                records.append(record)
                if len(records) == base.BATCH_ROWS or scanner.position - position >= base.BATCH_BYTES:
                    yield Batch(records, scanner.line - line, scanner.position - position)
                    records, line, position = [], scanner.line, scanner.position
            yield Batch(records, scanner.line - line, scanner.position - position)

    def rewrite(self, changes: Iterable[Change], output: BinaryIO, removed: RowSink | None) -> None:
        write = self.file.writer(output)
        pending = iter(changes)
        change = next(pending, None)
        position, rows_written = 0, 0
        with self.file.open() as stream, self.file.open() as second_reader:
            scanner = Scanner(second_reader)
            for record in _array(scanner, parse=False) if self.in_array else _sequence(scanner, parse=False):
                # The text before a row holds its comma, or the opening bracket for the first row.
                before = io.BytesIO()
                copy(stream, record.start - position, before.write)
                changed = change if change is not None and change.start == record.start else None
                taken_out = changed is not None and changed.content is None
                if position == 0 or (rows_written and not taken_out):
                    write(before.getvalue())
                size, position = record.stop - record.start, record.stop
                rows_written += not taken_out
                if changed is None:
                    copy(stream, size, write)
                    continue
                if changed.content is not None:
                    copy(stream, size, len)
                    write(changed.content)
                elif removed is not None:
                    removed.add(stream, size)
                change = next(pending, None)
            copy(stream, None, write)

    def sink(self, file: BinaryIO) -> RowSink:
        return TextSink(file, b"[\n", b",\n", b"\n]\n") if self.in_array else TextSink(file)


def _sequence(scanner: Scanner, parse: bool = True) -> Iterator[Record]:
    while scanner.peek():
        yield _row(scanner, parse)


def _array(scanner: Scanner, parse: bool = True) -> Iterator[Record]:
    def broken(reason: str) -> Iterator[Record]:
        if parse:
            yield Record(None, f"not JSON: {reason}", scanner.line, base.NOWHERE, base.NOWHERE)

    while scanner.peek() == b"[":
        scanner.step()
        previous, last_row = b"[", None
        while (char := scanner.peek()) != b"]":
            if not char:
                if last_row is None or last_row.error is None:
                    yield from broken("the file ends before the array is closed; it was cut short")
                else:
                    yield from broken("the array is never closed, so any rows after the broken one were not read")
                return
            if char == b",":
                if previous in b"[,":
                    yield from broken("a comma with no row before it")
                scanner.step()
            else:
                if previous not in b"[,":
                    yield from broken("no comma between two rows")
                char, last_row = b"{", _row(scanner, parse)
                yield last_row
            previous = char
        if previous == b",":
            yield from broken("a comma after the last row")
        scanner.step()
        if scanner.peek():
            yield from broken("more text follows the end of the array")


def _row(scanner: Scanner, parse: bool) -> Record:
    line, start = scanner.line, scanner.position
    raw = scanner.value()
    if raw is None:
        return Record(None, json_text.too_large(), line, start, scanner.position)
    value, error = json_text.parse(raw) if parse else (None, None)
    return Record(value, error, line, start, scanner.position, raw)
