"""Files on this machine, or behind an fsspec URL such as s3://bucket/key. Only URLs that the user named get here."""

import io
import os
import re
from typing import Any, BinaryIO

from vllint.errors import VllintError
from vllint.wording import first_line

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
    """A file system's method. Its many kinds of failure come back as OSError, as a local disk's do."""
    system, path = filesystem(url)
    try:
        return getattr(system, action)(path, *arguments, **options)
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such file or directory", url) from None
    except Exception as error:
        raise OSError(5, first_line(error), url) from error


def open_bytes(path: str, block: int) -> BinaryIO:
    """For reading. A URL is read in ranges of at least `block` bytes."""
    if not is_url(path):
        return open(path, "rb", buffering=block)
    return io.BufferedReader(_Ranged(path, int(call(path, "size"))), block)


def size_of(path: str) -> int:
    return int(call(path, "size")) if is_url(path) else os.path.getsize(path)


def exists(path: str) -> bool:
    return bool(call(path, "exists")) if is_url(path) else os.path.exists(path)


def same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def raise_any_failure(file: BinaryIO) -> None:
    """A decoder takes a failed read for a damaged file; this tells the two apart afterwards."""
    if failure := getattr(getattr(file, "raw", None), "failure", None):
        raise failure


class _Ranged(io.RawIOBase):
    failure: OSError | None = None

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        try:
            data = call(self._url, "cat_file", start=start, end=stop) if start < stop else b""
        except OSError as error:
            self.failure = error
            raise
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
