"""JSON Lines: one row a line, split into shards at line ends."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from vllint.sources import base, json_text
from vllint.sources.base import Batch, Change, Record, RowSink, Shard
from vllint.sources.json_source import JsonSource, TextSink
from vllint.sources.text_file import BOM, CHUNK, copy


@dataclass(frozen=True)
class JsonLines(JsonSource):
    form = "JSON Lines"

    def split(self, shard_bytes: int) -> list[Shard]:
        starts = [0]
        if self.file.seekable:
            with open(self.path, "rb") as stream:
                while starts[-1] + shard_bytes < self.size:
                    position = stream.seek(starts[-1] + shard_bytes) + _skip_line(stream)
                    if position >= self.size:
                        break
                    starts.append(position)
        return [Shard(self, start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]

    def batches(self, shard: Shard) -> Iterator[Batch]:
        limit = base.MAX_ROW_BYTES
        with self.file.open() as stream:
            position = stream.seek(shard.start) if shard.start else 0
            line = 0
            while True:
                records: list[Record] = []
                first_line, first_byte = line, position
                while len(records) < base.BATCH_ROWS and position - first_byte < base.BATCH_BYTES:
                    if position == shard.stop or not (raw := stream.readline(limit + 1)):
                        break
                    line += 1
                    start, position = position, position + len(raw)
                    if len(raw) > limit:
                        position += 0 if raw.endswith(b"\n") else _skip_line(stream)
                        records.append(Record(None, json_text.too_large(), line, start, position))
                        continue
                    # Joined files carry a byte order mark in the middle too.
                    if raw.startswith(BOM):
                        raw, start = raw[len(BOM) :], start + len(BOM)
                    if raw and not raw.isspace():
                        value, error = json_text.parse(raw)
                        records.append(Record(value, error, line, start, position, raw))
                if line == first_line:
                    return
                yield Batch(records, line - first_line, position - first_byte)

    def rewrite(self, changes: Iterable[Change], output: BinaryIO, removed: RowSink | None) -> None:
        write = self.file.writer(output)
        position = 0
        with self.file.open() as stream:
            for start, stop, content in changes:
                copy(stream, start - position, write)
                if content is not None:
                    copy(stream, stop - start, len)
                    write(content)
                elif removed is not None:
                    removed.add(stream, stop - start)
                position = stop
            copy(stream, None, write)

    def sink(self, file: BinaryIO) -> RowSink:
        return TextSink(file)


def _skip_line(stream: BinaryIO) -> int:
    """Pass over the rest of a line of any length; returns the bytes passed."""
    skipped = 0
    while piece := stream.readline(CHUNK):
        skipped += len(piece)
        if piece.endswith(b"\n"):
            break
    return skipped
