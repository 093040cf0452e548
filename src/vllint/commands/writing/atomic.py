"""Files and folders that appear whole or not at all."""

import os
import re
import shutil
import stat
import uuid
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO

from vllint.commands.writing.signals import held_signals
from vllint.core.errors import InterruptError, VllintError
from vllint.core.folders import exists
from vllint.core.storage import open_bytes, same_file
from vllint.media.kinds import MODALITIES

IN_PLACE, REASONS_SUFFIX = "--in-place", ".reasons.jsonl"
# Stores that name a file by its hash: the Hub's cache, git-annex and DVC.
_CACHED = re.compile(r"/blobs/[0-9a-f]+$|/(datasets|models|spaces)--[^/]+/blobs/|/annex/objects/|/\.dvc/cache/")
_SPLIT_FILES = ("dataset_info.json", "state.json")
_MEDIA_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....(WEBP|AVI |WAVE)|BM....\0{4}|II[*+]\0|MM\0[*+]|P[1-6]\s|qoif\0"
    rb"|\0...(ftyp|moov|mdat|wide|jP  )|\x1a\x45\xdf\xa3|FLV\x01|\0\0\x01|\x30\x26\xb2\x75|OggS\0|fLaC|ID3[\x02-\x04]",
    re.DOTALL,
)


class StagedFile(AbstractContextManager["StagedFile"]):
    """A file that is written under a hidden name beside its destination, and removed unless it is committed."""

    def __init__(self, path: str, *, like: str | None = None, origin: str = "") -> None:
        self.origin = origin  # what it is made from; see OutputFolder
        self.name, self.path = path, os.path.realpath(path)  # through a link, not over it
        self.temporary = _hidden_beside(self.path)
        self._like = next((one for one in (self.path, like) if one and exists(one)), None)
        mode = 0o600 if self._like else 0o666
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self.file: BinaryIO = os.fdopen(os.open(self.temporary, flags, mode), "wb")

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.file.close()
        with suppress(FileNotFoundError):
            os.unlink(self.temporary)

    def seal(self) -> None:
        """Get the content onto the disk."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        if self._like is not None:
            status = os.stat(self._like)
            if self._like == self.path:
                with suppress(OSError, AttributeError):  # only root may give a file away
                    os.chown(self.temporary, status.st_uid, status.st_gid)
                with suppress(OSError):  # for its access list and other attributes; its times must be new
                    shutil.copystat(self.path, self.temporary)
                    os.utime(self.temporary)
            os.chmod(self.temporary, stat.S_IMODE(status.st_mode))

    @property
    def is_waiting(self) -> bool:
        """Whether it has surely not been committed."""
        return os.path.exists(self.temporary)

    def commit(self) -> None:
        os.replace(self.temporary, self.path)
        _sync_folder(os.path.dirname(self.path))


class StagedFolder(AbstractContextManager["StagedFolder"]):
    """A folder that is filled under a hidden name beside its destination, and removed unless it is committed."""

    def __init__(self, path: str) -> None:
        self.name, self.path = path, os.path.realpath(path)  # through a link, not over it
        self.temporary = _hidden_beside(self.path)
        os.makedirs(self.temporary)

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.temporary, ignore_errors=True)

    def commit(self) -> None:
        """Put the folder in place. A kill between the two renames leaves no folder there, never a mixed one."""
        for folder, _, names in os.walk(self.temporary):
            for name in names:
                with open(os.path.join(folder, name), "r+b") as file:
                    os.fsync(file.fileno())
            _sync_folder(folder)
        aside = self.temporary.removesuffix(".tmp") + ".old"
        with held_signals() as signals:
            if replaces := os.path.isdir(self.path):
                shutil.copymode(self.path, self.temporary)
                os.rename(self.path, aside)
            try:
                os.rename(self.temporary, self.path)
            except OSError:
                if replaces and not os.path.lexists(self.path):
                    os.rename(aside, self.path)
                raise
            _sync_folder(os.path.dirname(self.path))
            shutil.rmtree(aside, ignore_errors=True)
        if signals:
            raise InterruptError(f"interrupted, but {self.name} was written first", signals[0])


def _sync_folder(path: str) -> None:
    with suppress(OSError):  # not every file system can
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _hidden_beside(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:64]}.{uuid.uuid4().hex[:12]}.tmp")


def check_destination(option: str, path: str, protected: list[str], *, streams_allowed: bool = False) -> None:
    """Refuse, before any work, a path that can't be written or would overwrite a `protected` file."""
    for other in protected:
        if same_file(path, other):
            raise VllintError(f"{option} {path} would overwrite {other}")
    if os.path.isdir(path):
        raise VllintError(f"{option} {path} is a folder")
    if os.path.exists(path) and not os.path.isfile(path):
        if streams_allowed:
            return
        raise VllintError(f"{option} {path} is not a regular file")
    if exists(path):
        _check_replaceable(option, path)
    folder = os.path.dirname(os.path.realpath(path))
    if not path or not os.path.isdir(folder):
        raise VllintError(f"{option} {path}: the folder does not exist")
    if not os.access(folder, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise VllintError(f"{option} {path} is not writable")


def _check_replaceable(option: str, path: str) -> None:
    """Refuse a file that must not be lost. That is any media file, so that no row need be read to tell."""
    real = os.path.realpath(path)
    if _CACHED.search(real.replace(os.sep, "/")):
        remedy = "use --output" if option == IN_PLACE else "name another file"
        raise VllintError(f"{option} {path} would change {real}, in a cache that knows it by its hash; {remedy}")
    if option == IN_PLACE:
        return
    folder, name = os.path.split(real)
    if name == "dataset_dict.json" or (name in _SPLIT_FILES and all(exists(f"{folder}/{one}") for one in _SPLIT_FILES)):
        raise VllintError(f"{option} {path} would overwrite a file of a saved dataset")
    suffixes = {os.path.splitext(name)[1][1:].lower() for name in (path, real)}
    known = [suffix for modality in MODALITIES.values() for suffix in modality.suffixes]
    with open_bytes(path, 16) as file:
        if not suffixes.isdisjoint(known) or _MEDIA_START.match(file.read(16)):
            raise VllintError(f"{option} {path} would overwrite a media file")
    if option != "--quarantine" and os.path.getsize(path) and os.path.exists(path + REASONS_SUFFIX):
        raise VllintError(f"{option} {path} would overwrite a quarantine, which may hold the only copy of its rows")
