"""Files on this machine, or behind an fsspec URL such as s3://bucket/key. Only URLs that the user named get here."""

import errno
import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from vllint.core import folders
from vllint.core.errors import VllintError
from vllint.core.messages import first_line
from vllint.core.retries import MachineError, retried

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def filesystem(url: str) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path within it."""
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        hint = "; install vllint's s3 extra" if url.startswith("s3") else ""
        raise VllintError(f"can't open {url}: {first_line(error)}{hint}") from error
    return system, path


def call(url: str, action: str, *arguments: Any, **options: Any) -> Any:
    """Call a method of the URL's file system. Any failure but an absent file counts as a fault of the machine."""
    system, path = filesystem(url)

    def once() -> Any:
        try:
            return getattr(system, action)(path, *arguments, **options)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", url) from None
        except Exception as error:
            raise OSError(errno.EIO, first_line(error), url) from error

    return retried(url, once)


def open_bytes(path: str, block: int) -> BinaryIO:
    """Open a file that is read at least `block` bytes at a time. A read is retried, and then raises MachineError."""
    return io.BufferedReader(open_ranges(path), block)


def open_ranges(path: str) -> "Ranged":
    if not is_url(path):
        file = _LocalFile(path)
        return Ranged(file.read, file.size, file.close)
    return Ranged(lambda length, at: call(path, "cat_file", start=at, end=at + length), size_of(path))


def size_of(path: str) -> int:
    return int(call(path, "size")) if is_url(path) else retried(path, os.path.getsize, path)


def exists(path: str) -> bool:
    return bool(call(path, "exists")) if is_url(path) else folders.exists(path)


def same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


class Ranged(io.RawIOBase):
    """A file made of a function that reads so many bytes from a position.

    A decoder takes a failed read for damage or for the end, so the failure is raised again on leaving `with`.
    """

    def __init__(self, read: Callable[[int, int], bytes], size: int, close: Callable[[], None] = lambda: None) -> None:
        self._read, self._size, self._close, self._position = read, size, close, 0
        self._failure: Exception | None = None

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        if not 0 <= (position := offset + (0, self._position, self._size)[whence]) < 2**63:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        length = left if size is None or size < 0 else min(size, left)
        try:
            data = self._read(length, self._position) if length > 0 else b""
        except Exception as error:
            self._failure = error
            raise
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _LocalFile:
    """A local file that is opened again after a failed read, since a stale NFS handle stays stale."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._modified: int | None = None
        self.size = 0
        self.read(0, 0)

    def read(self, length: int, position: int) -> bytes:
        return retried(self._path, self._range, length, position)

    def _range(self, length: int, position: int) -> bytes:
        try:
            if self._file is None:
                self._file = open(self._path, "rb")  # noqa: SIM115
                status = os.fstat(self._file.fileno())
                if self._modified not in (None, status.st_mtime_ns):
                    raise MachineError(f"{self._path} changed while it was being read")
                self.size, self._modified = status.st_size, status.st_mtime_ns
            self._file.seek(position)
            return self._file.read(length)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()
