"""Finds and opens the media that one dataset names."""

import base64
import io
import os
import re
import stat
from functools import lru_cache, partial
from time import perf_counter
from typing import Any, BinaryIO

from vllint.core import storage
from vllint.core.findings import Failure
from vllint.core.messages import quoted
from vllint.core.retries import retried
from vllint.core.settings import Settings
from vllint.media import pixels, remote
from vllint.media.analysis import MediaAnalyzer, read_whole
from vllint.media.kinds import MODALITIES, image
from vllint.media.kinds.base import HEAD, DamageError, Kind, MediaFile, MediaInfo, Opaque
from vllint.media.paths import LONGEST_PATH, URL, local_path
from vllint.media.search import Search

Probe = MediaInfo | Failure

CACHED_FILES = 2**14
FRAME_LIST = "frame list"
NOT_A_REGULAR_FILE = Failure("unreadable", "is not a regular file")
_SLOW = 0.0005  # seconds for one file
_NO_MEDIA = Failure("skipped", "--no-media was given")
_REMOTE = Failure("skipped", "URLs are fetched only with --allow-remote")
# Without O_NONBLOCK, opening a FIFO waits for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class MediaLibrary:
    """Opens one dataset's media, from its roots, from URLs or from the row itself, and caches what it learns."""

    def __init__(
        self, roots: tuple[str, ...], dataset_folder: str, settings: Settings, analyzer: MediaAnalyzer | None = None
    ) -> None:
        self.roots, self._analyzer = roots, analyzer
        self._prefixes = tuple(os.path.join(root, "") for root in roots)
        self._url_roots = tuple(prefix for prefix in self._prefixes if storage.is_url(prefix))
        self.decodes, self._closed, self._remote = settings.decode, settings.no_media, settings.allow_remote
        self.slowness = 0.0  # rises with each file that was waited for, and falls with the others
        self._search = Search(tuple(root for root in roots if not storage.is_url(root)), dataset_folder)
        self._probe_name = lru_cache(maxsize=CACHED_FILES)(self._probe)

    def probe(self, kind: Kind, value: Any) -> Probe:
        """Open an item and describe it, or say why training could not use it."""
        is_name = type(value) is str and len(value) <= LONGEST_PATH
        return self._probe_name(kind, value) if is_name else self._probe(kind, value)

    def _probe(self, kind: Kind, value: Any) -> Probe:
        if self._closed:
            return _NO_MEDIA
        if isinstance(value, str):
            if (path := local_path(value)) is not None:
                return self._open_path(kind, path)
            # A URL under a root that the user named is as good as named.
            if value.startswith(self._url_roots) and "/../" not in value:
                return self._open_path(kind, value)
            if URL.match(value):
                return self._open_url(kind, value) if self._remote else _REMOTE
            if (value := embedded_bytes(value)) is None:
                return Failure("unreadable", "is not valid base64")
        if isinstance(value, list) and (frame_kind := MODALITIES[kind].frames):
            return self._probe_frames(frame_kind, value)
        if isinstance(value, bytes):
            return self._inspect(kind, MediaFile.of_bytes(value))
        if isinstance(value, os.PathLike):
            return self._open_path(kind, os.fspath(value))
        if kind == "image" and hasattr(value, "getexif"):
            info = image.read_pillow_image(value, self.decodes)
            if self._analyzer and isinstance(info, MediaInfo):
                return self._analyzer.of_pillow_image(info, value)
            return info
        if isinstance(value, Opaque):
            return Failure("skipped", f"the {kind} {value.reason}")
        unknown = Failure("skipped", f"the {kind} is an object of type {type(value).__name__}")
        return MODALITIES[kind].read_object(value) or unknown

    def locate(self, path: str) -> str | None:
        """The file that `path` names, under the first root that has it."""
        return next((file for root in self.roots if storage.exists(file := os.path.join(root, path))), None)

    def content(self, value: Any) -> Any:
        """The bytes that a URL or encoded text stands for. Any other value is given back as it is."""
        if not isinstance(value, str) or local_path(value) is not None:
            return value
        if URL.match(value):
            data = remote.fetch(value) if self._remote else None
            return data if isinstance(data, bytes) else b""
        return embedded_bytes(value) or b""

    def read(self, value: Any) -> bytes:
        """Read all the bytes of an item that `probe` accepted, and that is no list of frames."""
        if hasattr(value, "getexif"):
            return pixels.as_file(value)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        is_in_store = isinstance(value, str) and value.startswith(self._url_roots)
        if (path := value if is_in_store else local_path(value)) is None:
            return bytes(self.content(value))
        return read_whole(path if is_in_store else self.locate(path) or path)

    def _open_url(self, kind: Kind, url: str) -> Probe:
        data = remote.fetch(url)
        self.slowness += 1
        if isinstance(data, Failure):
            return data if data.cause == "skipped" else data._replace(reason=f"at {quoted(url)} {data.reason}")
        return self._inspect(kind, MediaFile.of_bytes(data))

    def _probe_frames(self, kind: Kind, frames: list[Any]) -> Probe:
        if not frames:
            return Failure("unreadable", "is an empty list of frames")
        seen = []
        for index, frame in enumerate(frames):
            probe = self.probe(kind, frame)
            if isinstance(probe, Failure):
                reason = probe.reason if probe.cause == "skipped" else f"has a frame {index} that {probe.reason}"
                return Failure(probe.cause, reason)
            seen.append(probe)
            first = seen[0]
            if probe[:2] != first[:2]:
                sizes = f"{first.width}x{first.height} and {probe.width}x{probe.height}"
                return Failure("unreadable", f"has frames of different sizes, {sizes}")
        info = MediaInfo(first.width, first.height, FRAME_LIST, len(frames))
        if any(frame.flaw == "heif" for frame in seen):
            info = info._replace(flaw="heif")
        return self._analyzer.of_frames(info, seen) if self._analyzer else info

    def _open_path(self, kind: Kind, path: str) -> Probe:
        if not path or len(path) > LONGEST_PATH:
            return Failure("missing", "is not a usable path")
        is_whole = path[0] == os.sep or (":" in path and (os.path.isabs(path) or path.startswith(self._url_roots)))
        started = perf_counter()
        for prefix in ("",) if is_whole else self._prefixes:
            try:
                if self._url_roots and (prefix + path).startswith(self._url_roots):
                    self.slowness += 1
                    return self._open_patiently(kind, prefix + path)
                try:
                    descriptor = os.open(prefix + path, _OPEN_FLAGS)
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except OSError:
                    descriptor = retried(prefix + path, os.open, prefix + path, _OPEN_FLAGS)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except ValueError:
                return Failure("missing", "is not a usable path")
            except OSError as error:
                return Failure("unreadable", f"can't be opened: {error.strerror}")
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    return Failure("unreadable", "is a folder") if stat.S_ISDIR(status.st_mode) else NOT_A_REGULAR_FILE
                file = _of_descriptor(descriptor, status.st_size)
                self._note_wait(started)
                return self._inspect(kind, file, prefix + path)
            except (OSError, MemoryError):
                pass
            finally:
                os.close(descriptor)
            return self._open_patiently(kind, prefix + path)
        self._note_wait(started)
        if self._url_roots and not os.path.isabs(path):
            return Failure("missing", f"does not exist under {' or '.join(root or '.' for root in self.roots)}")
        return self._search.explain(path)

    def _note_wait(self, started: float) -> None:
        if perf_counter() - started > _SLOW:
            self.slowness += 1
        elif self.slowness:
            self.slowness = max(self.slowness - 0.2, 0)

    def _open_patiently(self, kind: Kind, path: str) -> Probe:
        """Open a file with retries. Storage that still fails ends the command, so that no row is blamed for it."""
        with storage.open_bytes(path, MODALITIES[kind].block) as file:
            return retried(path, self._inspect, kind, _of_stream(file), path)

    def _inspect(self, kind: Kind, file: MediaFile, path: str | None = None) -> Probe:
        if not file.head:
            return Failure("unreadable", "is empty")
        try:
            info = MODALITIES[kind].read(file, self.decodes)
            if self._analyzer and isinstance(info, MediaInfo):
                return self._analyzer.of_file(kind, info, file, path)
            return info
        except DamageError as error:
            impostor = _impostor(file.head)
            return Failure("unreadable", impostor) if impostor else error.failure


def _of_stream(stream: BinaryIO) -> MediaFile:
    def read(length: int, position: int) -> bytes:
        stream.seek(position)
        return stream.read(length)

    return MediaFile(read(HEAD, 0), stream.seek(0, os.SEEK_END), read)


def _of_descriptor(descriptor: int, size: int) -> MediaFile:
    """Wrap a descriptor with one system call for each read, since those are most of what an image costs."""
    if not hasattr(os, "pread"):
        return _of_stream(io.FileIO(descriptor, closefd=False))
    read = partial(os.pread, descriptor)
    return MediaFile(read(HEAD, 0), size, read)


def embedded_bytes(value: str) -> bytes | None:
    try:
        return base64.b64decode(value.partition(",")[2] if value.startswith("data:") else value)
    except ValueError:
        return None


def _impostor(head: bytes) -> str | None:
    """Recognize what a failed download or checkout leaves in a file's place."""
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; run `git lfs pull`"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", head, re.IGNORECASE):
        return "is an HTML page, as a failed download leaves"
    return None
