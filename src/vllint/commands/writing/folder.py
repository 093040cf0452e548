"""A folder that appears whole or not at all."""

import os
import shutil
import uuid
from contextlib import AbstractContextManager, suppress

from vllint.commands.writing.signals import held_signals
from vllint.core.errors import InterruptError


class StagedFolder(AbstractContextManager["StagedFolder"]):
    """Filled beside its destination under a hidden name, and removed unless it is committed."""

    def __init__(self, path: str) -> None:
        self.name, self.path = path, os.path.realpath(path)  # through a link, not over it
        parent, name = os.path.split(self.path)
        self.temporary = os.path.join(parent, f".{name[:64]}.{uuid.uuid4().hex[:12]}.tmp")
        os.makedirs(self.temporary)

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.temporary, ignore_errors=True)

    def commit(self) -> None:
        """What stood there is moved aside first. A kill between the two renames leaves no folder, never a mixed one."""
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
