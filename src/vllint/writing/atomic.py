"""Files that appear whole or not at all."""

import os
import stat
import uuid
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO

from vllint.errors import VllintError
from vllint.storage import same_file


class StagedFile(AbstractContextManager["StagedFile"]):
    """Written beside its destination under a hidden name, and removed unless it is committed."""

    def __init__(self, path: str, *, like: str | None = None) -> None:
        self.path = os.path.realpath(path)  # through a link, not over it
        folder, name = os.path.split(self.path)
        self._temporary = os.path.join(folder, f".{name[:64]}.{uuid.uuid4().hex[:12]}.tmp")
        self._like = next((one for one in (self.path, like) if one and os.path.exists(one)), None)
        mode = 0o600 if self._like else 0o666
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self.file: BinaryIO = os.fdopen(os.open(self._temporary, flags, mode), "wb")

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.file.close()
        with suppress(FileNotFoundError):
            os.unlink(self._temporary)

    def seal(self) -> None:
        """Get the content onto the disk."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        if self._like is not None:
            status = os.stat(self._like)
            if self._like == self.path:
                with suppress(OSError, AttributeError):  # only root may give a file away
                    os.chown(self._temporary, status.st_uid, status.st_gid)
            os.chmod(self._temporary, stat.S_IMODE(status.st_mode))

    def commit(self) -> None:
        os.replace(self._temporary, self.path)
        with suppress(OSError):  # not every file system can sync a folder
            folder = os.open(os.path.dirname(self.path), os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def check_destination(option: str, path: str, protected: list[str], *, streams_allowed: bool = False) -> None:
    """Refuse, before any work, a path that can't be written or would overwrite something the run needs."""
    for other in protected:
        if same_file(path, other):
            raise VllintError(f"{option} {path} would overwrite {other}")
    if os.path.isdir(path):
        raise VllintError(f"{option} {path} is a folder")
    if os.path.exists(path) and not os.path.isfile(path):
        if streams_allowed:
            return
        raise VllintError(f"{option} {path} is not a regular file")
    folder = os.path.dirname(os.path.realpath(path))
    if not path or not os.path.isdir(folder):
        raise VllintError(f"{option} {path}: the folder does not exist")
    if not os.access(folder, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise VllintError(f"{option} {path} is not writable")
