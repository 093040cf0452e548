"""Find and open the media that one dataset names."""

import base64
import binascii
import io
import os
import re
import stat
from functools import lru_cache
from typing import Any, BinaryIO
from urllib.parse import unquote

from vllint import storage
from vllint.dialects.sample import Kind
from vllint.errors import VllintError
from vllint.media import image, remote, video
from vllint.media.info import MAX_PIXELS, DamageError, MediaFault, MediaInfo, OversizedError
from vllint.media.search import Search
from vllint.wording import quoted

Probe = MediaInfo | MediaFault

CACHED_FILES = 2**14
FRAME_LIST = "frame list"
IN_MEMORY = "decoded"
_NO_MEDIA = MediaFault("skipped", "--no-media was given")
_REMOTE = MediaFault("skipped", "URLs are fetched only with --allow-remote")
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# The signatures of JPEG, PNG, GIF, WebP and AVI, mp4, and Matroska, in base64.
_BASE64 = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR|AAAA.GZ0eX|GkXfo)[A-Za-z0-9+/\s]{32,}+={0,2}\s*\Z")
# Without O_NONBLOCK, opening a FIFO waits for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_LONGEST_PATH = 4096


class MediaLibrary:
    def __init__(
        self, roots: tuple[str, ...], dataset_folder: str, *, decode: bool, closed: bool, fetches: bool = False
    ) -> None:
        self.roots = roots
        self._prefixes = tuple(os.path.join(root, "") for root in roots)
        self._url_roots = tuple(prefix for prefix in self._prefixes if storage.is_url(prefix))
        self._decode = decode
        self._tries_plain = not decode and hasattr(os, "pread")
        self._closed = closed
        self._remote = fetches
        self._probe_url = lru_cache(maxsize=CACHED_FILES)(self._open_url)
        self._search = Search(tuple(root for root in roots if not storage.is_url(root)), dataset_folder)
        self._probe_path = lru_cache(maxsize=CACHED_FILES)(self._open_path)

    def probe(self, kind: Kind, value: Any) -> Probe:
        if self._closed:
            return _NO_MEDIA
        if isinstance(value, str):
            if (path := local_path(value)) is not None:
                return self._probe_path(kind, path)
            # A URL under a root that the user named is as good as named.
            if value.startswith(self._url_roots) and "/../" not in value:
                return self._probe_path(kind, value)
            if _URL.match(value):
                return self._probe_url(kind, value) if self._remote else _REMOTE
            if (value := embedded_bytes(value)) is None:
                return MediaFault("unreadable", "is not valid base64")
        if isinstance(value, list):
            return self._probe_frames(value)
        if isinstance(value, bytes):
            return self._inspect(kind, io.BytesIO(value), len(value))
        if isinstance(value, os.PathLike):
            return self._probe_path(kind, os.fspath(value))
        if kind == "image" and hasattr(value, "getexif"):
            return image.describe_pillow_image(value, IN_MEMORY)
        return MediaFault("skipped", f"the {kind} is an object of type {type(value).__name__}")

    def locate(self, path: str) -> str | None:
        """The file that `path` names, under the first root that has it."""
        return next((file for root in self.roots if storage.exists(file := os.path.join(root, path))), None)

    def content(self, value: Any) -> Any:
        """The bytes that a URL or encoded text stands for. Any other value is given back as it is."""
        if not isinstance(value, str) or local_path(value) is not None:
            return value
        if _URL.match(value):
            data = remote.fetch(value) if self._remote else None
            return data if isinstance(data, bytes) else b""
        return embedded_bytes(value) or b""

    def _open_url(self, kind: Kind, url: str) -> Probe:
        data = remote.fetch(url)
        if isinstance(data, MediaFault):
            return data if data.cause == "skipped" else data._replace(reason=f"at {quoted(url)} {data.reason}")
        return self._inspect(kind, io.BytesIO(data), len(data))

    def _probe_frames(self, frames: list[Any]) -> Probe:
        first = None
        for index, frame in enumerate(frames):
            probe = self.probe("image", frame)
            if isinstance(probe, MediaFault):
                reason = probe.reason if probe.cause == "skipped" else f"has a frame {index} that {probe.reason}"
                return MediaFault(probe.cause, reason)
            first = first or probe
            if probe[:2] != first[:2]:
                sizes = f"{first.width}x{first.height} and {probe.width}x{probe.height}"
                return MediaFault("unreadable", f"has frames of different sizes, {sizes}")
        if first is None:
            return MediaFault("unreadable", "is an empty list of frames")
        return MediaInfo(first.width, first.height, FRAME_LIST, len(frames))

    def _open_path(self, kind: Kind, path: str) -> Probe:
        if not path or len(path) > _LONGEST_PATH:
            return MediaFault("missing", "is not a usable path")
        is_whole = path[0] == os.sep or (":" in path and (os.path.isabs(path) or path.startswith(self._url_roots)))
        for prefix in ("",) if is_whole else self._prefixes:
            try:
                if self._url_roots and (prefix + path).startswith(self._url_roots):
                    return self._open_object(kind, prefix + path)
                descriptor = os.open(prefix + path, _OPEN_FLAGS)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except ValueError:
                return MediaFault("missing", "is not a usable path")
            except OSError as error:
                return MediaFault("unreadable", f"can't be opened: {error.strerror}")
            try:
                if kind == "image" and self._tries_plain and (info := _plain_jpeg(descriptor)):
                    return info
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    folder = stat.S_ISDIR(status.st_mode)
                    return MediaFault("unreadable", "is a folder" if folder else "is not a regular file")
                return self._inspect(kind, io.FileIO(descriptor, closefd=False), status.st_size)
            finally:
                os.close(descriptor)
        if self._url_roots and not os.path.isabs(path):
            return MediaFault("missing", f"does not exist under {' or '.join(root or '.' for root in self.roots)}")
        return self._search.explain(path)

    def _open_object(self, kind: Kind, url: str) -> Probe:
        """A store that does not answer is no fault of the row, and must not get it quarantined."""
        try:
            with storage.open_bytes(url, image.HEAD if kind == "image" else 2**20) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                probe = self._inspect(kind, file, size)
                storage.raise_any_failure(file)
                return probe
        except FileNotFoundError:
            raise
        except OSError as error:
            raise VllintError(f"can't read {url}: {error.strerror}") from error

    def _inspect(self, kind: Kind, file: BinaryIO, size: int) -> Probe:
        head = b""
        try:
            head = file.read(image.HEAD)
            if not head:
                return MediaFault("unreadable", "is empty")
            return (image.read_image if kind == "image" else video.read_video)(file, head, size, self._decode)
        except DamageError as error:
            return MediaFault("unreadable", _impostor(head) or str(error))
        except OversizedError as error:
            return MediaFault("oversized", f"{error}: a decompression bomb, past {MAX_PIXELS:,} pixels")
        except OSError as error:
            return MediaFault("unreadable", f"can't be read: {error.strerror}")


def _plain_jpeg(descriptor: int) -> MediaInfo | None:
    """With the fewest system calls, since they are most of what a scan costs."""
    try:
        head = os.pread(descriptor, 2048, 0)
        if head[:1] != b"\xff":
            return None
        tail = os.pread(descriptor, 2, os.lseek(descriptor, -2, os.SEEK_END))
        if (info := image.plain_jpeg(head, tail)) is None:
            os.lseek(descriptor, 0, os.SEEK_SET)
    except OSError:  # a pipe or a folder, which the caller names
        return None
    return info


def local_path(value: Any) -> str | None:
    """The path in `value`, or None if it is a URL or holds the media itself."""
    if not isinstance(value, str):
        return None
    if "." in value[-6:] and ":" not in value:
        return value
    if len(value) > _LONGEST_PATH:  # so only its start need be looked at
        return value if local_path(value[:_LONGEST_PATH]) else None
    if ":" in value:
        if value.startswith("file://"):
            return unquote(value.removeprefix("file://"))
        if value.startswith("data:") or _URL.match(value):
            return None
    return None if _BASE64.match(value) else value


def relative_paths(value: Any) -> list[str]:
    paths = map(local_path, value if isinstance(value, list) else (value,))
    return [path for path in paths if path and not os.path.isabs(path)]


def embedded_bytes(value: str) -> bytes | None:
    try:
        return base64.b64decode(value.partition(",")[2] if value.startswith("data:") else value)
    except (binascii.Error, ValueError):
        return None


def _impostor(head: bytes) -> str | None:
    """What a failed download or checkout left in the file's place."""
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; run `git lfs pull`"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", head, re.IGNORECASE):
        return "is an HTML page, as a failed download leaves"
    if head[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "is HEIC, which Pillow can't read; convert it to JPEG or PNG"
    return None
