"""What the JSON forms share."""

from dataclasses import dataclass
from typing import Any, BinaryIO

from vllint.sources import json_text
from vllint.sources.base import Record
from vllint.sources.text_file import TextFile, copy


@dataclass(frozen=True)
class JsonSource:
    file: TextFile

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def oddity(self) -> str | None:
        return self.file.oddity

    def encode(self, record: Record, value: Any) -> bytes:
        return json_text.patch(record.raw, record.value, value)


class TextSink:
    """Rows as they stood. With no `between`, a line end is added only where the next row needs one."""

    def __init__(self, file: BinaryIO, opening: bytes = b"", between: bytes = b"", closing: bytes = b"") -> None:
        self._file, self._between, self._closing = file, between, closing
        self._last = b""
        file.write(opening)

    def add(self, stream: BinaryIO, size: int) -> None:
        if self._last:
            self._file.write(self._between or (b"" if self._last == b"\n" else b"\n"))
        copy(stream, size, self._write)

    def close(self) -> None:
        self._file.write(self._closing)

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._last = data[-1:]
