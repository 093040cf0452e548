"""A text file seen as UTF-8 bytes, whatever encoding it was saved in."""

import codecs
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK = 2**20
BOM = codecs.BOM_UTF8

Write = Callable[[bytes], object]


@dataclass(frozen=True)
class TextFile:
    path: str
    size: int
    encoding: str = "utf-8"

    @property
    def seekable(self) -> bool:
        return self.encoding == "utf-8"

    @property
    def oddity(self) -> str | None:
        return None if self.encoding == "utf-8" else f"is saved as {self.encoding.upper()}"

    def open(self) -> BinaryIO:
        if self.encoding == "utf-8":
            return open(self.path, "rb", buffering=CHUNK)
        return io.BufferedReader(_Transcoder(open(self.path, "rb"), self.encoding), CHUNK)

    def writer(self, output: BinaryIO) -> Write:
        """A function that takes UTF-8 and writes it in this file's own encoding."""
        if self.encoding == "utf-8":
            return output.write
        decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
        return lambda data: output.write(decoder.decode(data).encode(self.encoding, "surrogatepass"))


def detect_encoding(head: bytes) -> str:
    """By byte order mark, or by the zero bytes that a wide encoding puts round JSON's first characters."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if b"\0" in head and head.startswith(tuple(char.encode(encoding) for char in "\ufeff{[ \r\n")):
            return encoding
    return "utf-8"


def copy(stream: BinaryIO, size: int | None, write: Write) -> None:
    """Pass on the next `size` bytes, or all that are left."""
    while size is None or size > 0:
        data = stream.read(CHUNK if size is None else min(size, CHUNK))
        if not data:
            return
        write(data)
        if size is not None:
            size -= len(data)


class _Transcoder(io.RawIOBase):
    def __init__(self, file: BinaryIO, encoding: str) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not self._pending:
            data = self._file.read(CHUNK // 4)
            try:
                text = self._decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                raise OSError(0, f"not valid {error.encoding.upper()}: {error.reason}") from error
            self._pending = text.encode("utf-8", "surrogatepass")
            if not data:
                break
        view = memoryview(buffer)
        size = min(len(view), len(self._pending))
        view[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
