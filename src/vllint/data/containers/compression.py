"""Reads and writes a file's bytes through whatever compression and text encoding it was saved in."""

import codecs
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from vllint.core import storage
from vllint.core.errors import VllintError
from vllint.core.messages import first_line
from vllint.data.containers.base import Shard, Source

CHUNK = 2**20
BOM = codecs.BOM_UTF8
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# Reading stops once a file has grown past both. Token ids, the most repetitive real data, pack about 500 to 1.
MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 2**32, 5000
_PAYLOAD_BYTES, _MAX_PAYLOAD_BYTES = 2**21, 3 * 2**21
_WINDOW = 2**15  # where the search for a cut begins; it doubles up to CHUNK

Write = Callable[[bytes], object]


@dataclass(frozen=True)
class PackedFile(Source):
    """A source that is one file, read as plain UTF-8 bytes."""

    location: str  # differs from `path` for a copy of standard input
    compression: str | None
    encoding: str

    @property
    def folders(self) -> tuple[str, ...]:
        return ("" if self.is_local_only else os.path.dirname(self.location),)

    @property
    def files(self) -> tuple[str, ...]:
        return (self.location,)

    @property
    def seekable(self) -> bool:
        return self.compression is None and self.encoding == "utf-8"

    @property
    def is_local_only(self) -> bool:
        return self.location != self.path and not storage.is_url(self.location)

    def refusal(self, *, in_place: bool) -> str | None:
        is_file = not self.is_local_only and not storage.is_url(self.location)
        return "it is not a local file, so use --output" if in_place and not is_file else None

    def open(self) -> BinaryIO:
        if self.seekable:
            return storage.open_bytes(self.location, CHUNK)
        return io.BufferedReader(_Unpacker(self), CHUNK)

    def find_row(self, window: bytes) -> int | None:
        """Where a row probably starts in bytes from anywhere in the file. The shard that ends there checks it."""
        return None

    def split(self, shard_bytes: int) -> Iterator[Shard]:
        step = max(shard_bytes if self.seekable else min(shard_bytes, _PAYLOAD_BYTES), 1)
        start, done, ahead, width = 0, 0, step, min(step, _WINDOW)
        held, is_at_end = bytearray(), False  # what has been unpacked from `start` on
        with storage.open_bytes(self.location, 2**12) if self.seekable else self.open() as stream:
            while not is_at_end and (start + ahead < self.size if self.seekable else ahead <= _MAX_PAYLOAD_BYTES):
                if self.seekable:
                    stream.seek(start + ahead)
                    window = stream.read(width)
                else:
                    held += stream.read(max(ahead + width - len(held), 0))
                    window = bytes(held[ahead : ahead + width])
                if (offset := self.find_row(window)) is None:
                    ahead, width, is_at_end = ahead + width, min(2 * width, CHUNK), not window
                    continue
                stop = start + ahead + offset
                reached = unpacked_share(stream, stop)
                yield Shard(self, reached - done, start, stop, bytes(held) or None)
                del held[: stop - start]
                start, done, ahead, width = stop, reached, step, min(step, _WINDOW)
            is_held = is_at_end and not damage(stream)
        # Past damage or a huge row, the worker unpacks the file itself.
        yield Shard(self, self.size - done, start, None, bytes(held) if is_held and held else None)

    @contextmanager
    def open_shard(self, shard: Shard) -> Iterator[tuple[BinaryIO, Callable[[int], int]]]:
        """Open a stream at the shard's start. Also gives a function from a position to the progress in the shard."""
        if shard.payload is not None:
            ratio = shard.size / max(len(shard.payload), 1)
            yield io.BufferedReader(io.BytesIO(shard.payload), 2**16), lambda at: int((at - shard.start) * ratio)
            return
        with self.open() as stream:
            if self.seekable:
                stream.seek(shard.start)
            else:
                copy(stream, shard.start, len)
            before = shard.start if self.seekable else self.size - shard.size
            yield stream, lambda at: max(unpacked_share(stream, at) - before, 0)

    @contextmanager
    def open_whole(self) -> Iterator[BinaryIO]:
        """Open the file for a rewrite. Raises at the end if it was damaged, since the rest would be lost."""
        with self.open() as stream:
            yield stream
            if problem := damage(stream):
                raise VllintError(f"nothing was written: in {self.path}, {problem}")

    @contextmanager
    def writer(self, output: BinaryIO) -> Iterator[Write]:
        """A function that takes UTF-8, and writes it packed as this file is."""
        with ExitStack() as stack:
            write: Write = output.write
            if self.compression is not None:
                write = stack.enter_context(_compressor(self.compression, output)).write
            if self.encoding == "utf-8":
                yield write
            else:
                decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
                yield lambda data: write(decoder.decode(data).encode(self.encoding, "surrogatepass"))


class Head(NamedTuple):
    """The start of a file, from which its format is detected."""

    file: PackedFile
    data: bytes  # unpacked, as UTF-8, without a byte order mark
    lines: list[bytes]  # the first two that are not blank


def damage(stream: BinaryIO) -> str | None:
    """Why a stream from PackedFile.open ended early, if it did."""
    raw = getattr(stream, "raw", None)
    return raw.damage if isinstance(raw, _Unpacker) else None


def unpacked_share(stream: BinaryIO, position: int) -> int:
    """How far into the file on disk a stream has got, for the progress bar."""
    raw = getattr(stream, "raw", None)
    return raw.file.tell() if isinstance(raw, _Unpacker) else position


def detect_encoding(head: bytes) -> str:
    """Tell the encoding by its byte order mark, or by the zero bytes that a wide one puts round ASCII."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if b"\0" in head[:64] and head.startswith(tuple(char.encode(encoding) for char in '\ufeff{[" \r\n')):
            return encoding
    return "utf-8"


def copy(stream: BinaryIO, size: int | None, write: Write) -> None:
    """Pass on the next `size` bytes, or all that are left."""
    left = sys.maxsize if size is None else size
    while left > 0 and (data := stream.read(min(left, CHUNK))):
        write(data)
        left -= len(data)


class Writable(io.RawIOBase):
    """A write function as a file, which libraries may close without closing what is behind it."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        data = bytes(data)
        self._write(data)
        self._written += len(data)
        return len(data)


def _compressor(compression: str, output: BinaryIO) -> Any:
    if compression == "gzip":
        import gzip

        return gzip.GzipFile("", "wb", 6, output, mtime=0)
    import pyarrow

    return pyarrow.CompressedOutputStream(pyarrow.PythonFile(Writable(output.write), "w"), compression)


class _Unpacker(io.RawIOBase):
    """A stream of a file's unpacked UTF-8. It ends early on damage, so that the rows before it are still read."""

    def __init__(self, source: PackedFile) -> None:
        self.damage: str | None = None
        self.file = storage.open_bytes(source.location, CHUNK)
        self._read: Callable[[int], bytes] = self.file.read
        if source.compression == "gzip":
            import gzip

            self._read = gzip.GzipFile(fileobj=self.file).read1
        elif source.compression is not None:
            import pyarrow

            self._read = pyarrow.CompressedInputStream(self.file, source.compression).read
        wide = source.encoding != "utf-8"
        self._decoder = codecs.getincrementaldecoder(source.encoding)("surrogatepass") if wide else None
        self._allowance = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * source.size)
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending and self.damage is None and self._refill():
            pass
        view = memoryview(buffer)
        size = min(len(view), len(self._pending))
        view[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size

    def close(self) -> None:
        if hasattr(self, "file"):  # it is also closed if opening that raised
            self.file.close()
        super().close()

    def _refill(self) -> bool:
        try:
            data = self._read(2**16)
            text = self._decoder.decode(data, final=not data) if self._decoder else None
        except UnicodeDecodeError as error:
            self.damage = f"the text is not valid {error.encoding.upper()}, so the rest was not read"
        except (EOFError, OSError, zlib.error) as error:
            self.damage = f"the compressed data is cut short or damaged ({first_line(error)})"
        else:
            self._allowance -= len(data)
            if self._allowance < 0:
                self.damage = f"it unpacks to over {MAX_UNPACKED_RATIO:,} times its size, so the rest was not read"
            self._pending = memoryview(data if text is None else text.encode("utf-8", "surrogatepass"))
            return bool(data)
        return False
