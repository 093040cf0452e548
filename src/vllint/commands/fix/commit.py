"""Renames staged files into place. Quarantines go first: a kill in between leaves rows twice, never lost."""

import os
import signal
from contextlib import suppress

from vllint.commands.fix.claim import Claim
from vllint.commands.fix.destinations import Versions, version
from vllint.commands.writing.atomic import StagedFile
from vllint.commands.writing.ownership import OutputFolder
from vllint.commands.writing.signals import held_signals
from vllint.core.errors import InterruptError, VllintError
from vllint.core.messages import counted

_NAMED = 20  # files in a message


def commit(claims: list[Claim], data: list[StagedFile], versions: Versions, folder: OutputFolder | None = None) -> None:
    """Put all files in place, unless an input has changed. `folder` is where vllint chose the files' names.

    A signal waits until all is in place. After a failure, the message says which files are.
    """
    origins = {one.name: one.origin for one in data}
    if folder is not None:
        folder.check(origins, {one.name: one.temporary for one in data})
    inputs = {os.path.realpath(path): path for path in versions}
    aside: list[StagedFile] = []

    def check_unchanged(path: str, fields: int | None = None) -> None:
        if version(path)[:fields] != versions[path][:fields]:
            raise VllintError(f"{path} changed while it was being fixed")

    with held_signals() as signals:
        try:
            for path in versions:
                check_unchanged(path)
            for claim in claims:
                aside += claim.take()
            for staged in (*aside, *data):
                if staged.path in inputs:  # again, since each rename before it may have taken long
                    check_unchanged(inputs[staged.path], -1)  # replacing a hard link to it moves its last field, ctime
                staged.commit()
        except (OSError, VllintError, KeyboardInterrupt) as error:
            raise _stopped(error, claims, aside, data) from error
        for claim in claims:
            claim.release()
        if folder is not None:
            folder.note(origins)
    if signals:
        raise InterruptError(f"interrupted, but all was written first: {_listed([*data, *aside])}", signals[0])


def _stopped(error: BaseException, claims: list[Claim], aside: list[StagedFile], data: list[StagedFile]) -> VllintError:
    """The error for a commit that failed. It asks the disk what was renamed: over NFS, a failed rename may be done."""
    done = [staged for staged in data if not staged.is_waiting]
    cause = error.args[0] if isinstance(error, VllintError) else "interrupted"
    if isinstance(error, OSError):
        cause = f"can't write the result: {error.strerror or error}"
    if done:
        left = [staged for staged in data if staged not in done]
        message = f"{cause}. Written: {_listed([*done, *aside])}. Not written: {_listed(left)}. Run it again to finish"
    else:
        message = f"nothing was written: {cause}"
        for claim in (claim for claim in claims if claim.is_new):
            with suppress(OSError):
                for needless in (one for one in claim.staged if one in aside and not one.is_waiting):
                    os.unlink(needless.path)
                claim.release()
    return InterruptError(message, signal.SIGINT) if isinstance(error, KeyboardInterrupt) else VllintError(message)


def _listed(files: list[StagedFile]) -> str:
    more = f" and {counted(len(files) - _NAMED, 'more file')}" if len(files) > _NAMED else ""
    return ", ".join(staged.name for staged in files[:_NAMED]) + more or "no file"
