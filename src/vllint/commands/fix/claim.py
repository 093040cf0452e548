"""One command's right to a quarantine's name, from before its first rename until after its last.

The claim is a file that only one command can create, on any file system. It records the rows that are being moved, so a
command that was killed between two renames can be finished by the next.
"""

import hashlib
import json
import os
from contextlib import suppress
from typing import Any

from vllint.commands.fix import quarantine
from vllint.commands.fix.destinations import Versions
from vllint.commands.scan.scan import Scan
from vllint.commands.writing.atomic import StagedFile
from vllint.core.errors import NotWrittenError, VllintError
from vllint.engine.execution.file_result import FileResult


class Claim:
    """The claim on one quarantine."""

    def __init__(self, name: str, scan: Scan, files: list[FileResult], versions: Versions) -> None:
        """`files` are those whose rows go to the quarantine `name`."""
        self.name, self.path = name, os.path.realpath(name) + ".unfinished"
        self.staged: list[StagedFile] = []  # the rows and their reasons
        self.is_new = False  # this command made the claim
        self._inputs = {os.path.realpath(file.source.path) for file in files}
        self._moving = {
            os.path.realpath(file.source.path): _digest_of_move(scan, file, versions)
            for file in files
            if file.tally.leaving_rows
        }

    def check(self) -> bool:
        """Raise if the name is taken. Returns whether a killed command has already put the same rows there."""
        if not self._moving:
            return False
        if (earlier := self._read()) is None:
            quarantine.check_free(self.name)
            return False
        found, wanted = self._found(), earlier.get("digests", [])
        if found == wanted and self._moving.items() <= earlier["moving"].items():
            return True
        if self._moving == earlier.get("moving") and set(found) <= {None, *wanted}:
            return False
        raise self._taken()

    def take(self) -> list[StagedFile]:
        """Create the claim, and return the quarantine's files that are still to be committed."""
        if not self._moving:
            return []
        record = {"moving": self._moving, "digests": [_digest_of_file(one.temporary) for one in self.staged]}
        try:
            with open(self.path, "x", encoding="ascii") as file:
                self.is_new = True
                json.dump(record, file)
                file.flush()
                os.fsync(file.fileno())
        except FileExistsError:
            if self._read() is None:  # its command has just ended, and a third may be taking the name
                raise self._taken() from None
            return [] if self.check() else self.staged
        quarantine.check_free(self.name)
        return self.staged

    def release(self) -> None:
        """Remove the claim, also one that a command left on these inputs when it was killed after its last rename."""
        with suppress(OSError):
            earlier = {} if self._moving else self._read() or {}
            is_done = earlier and earlier["moving"].keys() <= self._inputs and earlier["digests"] == self._found()
            if self._moving or is_done:
                os.unlink(self.path)

    def _read(self) -> dict[str, Any] | None:
        try:
            with open(self.path, "rb") as file:
                record = json.load(file)
            return {"moving": dict(record["moving"]), "digests": list(map(str, record["digests"]))}
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):  # it is still being written
            return {}

    def _found(self) -> list[str | None]:
        return [_digest_of_file(path) for path in quarantine.paths(self.name)]

    def _taken(self) -> VllintError:
        return NotWrittenError(
            f"another fix is writing {self.name}, or was killed while it did; "
            f"name another --quarantine file, or delete {self.path} if none is running"
        )


def _digest_of_move(scan: Scan, file: FileResult, versions: Versions) -> str:
    """A digest that is the same only where the same rows leave the same version of the file."""
    digest = hashlib.sha256(repr([versions[path] for path in file.source.files]).encode())
    for _, _, flagged in scan.rows(file):
        digest.update(b"%d," % flagged.start if flagged.leaves else b"")
    return digest.hexdigest()


def _digest_of_file(path: str) -> str | None:
    """A digest of the file's content, or None if it is absent or empty."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() if file.peek(1) else None
    return None
