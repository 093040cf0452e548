"""Writes the result of `fix`. Everything is staged first, and committed only at the end."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import BinaryIO

from vllint.commands.fix import quarantine
from vllint.commands.fix.claim import Claim
from vllint.commands.fix.commit import commit
from vllint.commands.fix.destinations import Destinations
from vllint.commands.scan.flagged_row import PlacedRow
from vllint.commands.scan.scan import Scan
from vllint.commands.writing.atomic import StagedFile
from vllint.core import folders
from vllint.core.errors import VllintError
from vllint.data.containers.base import Change, Source
from vllint.engine.execution.file_result import FileResult


def write(scan: Scan, to: Destinations) -> list[str]:
    """Write the outputs and the quarantines, and return their paths."""
    groups: dict[str, list[FileResult]] = {}
    for file, name in zip(scan.files, to.quarantines, strict=False):
        groups.setdefault(name, []).append(file)
    if groups:
        quarantine.check_allowed(scan, to.max_quarantine)
    claims = [Claim(name, scan, files, to.versions) for name, files in groups.items()]
    for claim in claims:
        claim.check()
    moving = {name: files for name, files in groups.items() if any(file.tally.leaving_rows for file in files)}
    try:
        with ExitStack() as stack:
            staging = _Staging(stack, to)
            staging.stage(scan, moving)
            for claim in claims:
                claim.staged = staging.aside.get(claim.name, [])
            commit(claims, staging.data, to.versions, to.folder)
    except OSError as error:
        raise VllintError(f"can't write the result: {error.strerror or error}; no file is half-written") from error
    return [*staging.outputs, *(path for name in moving for path in quarantine.paths(name))]


class _Staging:
    """Writes each file under a hidden name. `stack` removes what is not committed."""

    def __init__(self, stack: ExitStack, to: Destinations) -> None:
        self.outputs: list[str] = []
        self._stack, self._to = stack, to
        self.aside: dict[str, list[StagedFile]] = {}  # by quarantine: its rows, and their reasons
        self.data: list[StagedFile] = []

    def stage(self, scan: Scan, moving: dict[str, list[FileResult]]) -> None:
        to = self._to
        outputs = dict(zip(scan.files, to.outputs, strict=True))
        for name, files in moving.items():
            first = files[0].source
            rows, reasons = self.aside[name] = [self._open(path, first.files[0]) for path in quarantine.paths(name)]
            with closing(first.sink(rows.file)) as sink:
                for file in files:
                    if not to.in_place or file.tally.fixed_rows or file.tally.leaving_rows:
                        self._rewrite(file.source, scan.rows(file), outputs.pop(file), sink)
            quarantine.write_reasons(scan, files, reasons.file)
            rows.seal()
            reasons.seal()
        for file, output in outputs.items():
            if not to.in_place or file.tally.fixed_rows:
                self._rewrite(file.source, scan.rows(file), output, None)
        if to.project is None:
            return
        for path, target in to.project.links.items():
            self._link(path, target)
        for path, (original, content) in to.project.documents.items():
            self.data.append(staged := self._open(path, original, to.origin(original)))
            staged.file.write(content)
            staged.seal()
            self.outputs.append(path)

    def _rewrite(self, source: Source, rows: Iterator[PlacedRow], output: str, sink: object) -> None:
        opened: list[StagedFile] = []

        def opener(name: str) -> BinaryIO:
            if opened:
                opened[-1].seal()
            path = os.path.normpath(os.path.join(output, name))
            opened.append(self._open(path, source.files[0], self._to.origin(source.path)))
            return opened[-1].file

        source.rewrite(_changes(rows, take_out=sink is not None), opener, sink)
        opened[-1].seal()
        self.data += opened
        self.outputs.append(output)

    def _open(self, path: str, like: str, origin: str = "") -> StagedFile:
        self._make_folder(os.path.dirname(path))
        return self._stack.enter_context(StagedFile(path, like=like, origin=origin))

    def _link(self, path: str, target: str) -> None:
        """Link to a file that stays where it is. That is undone unless some output is committed."""
        if os.path.lexists(path):
            return
        self._make_folder(os.path.dirname(path))
        way = folders.relative(os.path.realpath(target), os.path.realpath(os.path.dirname(path)))
        try:
            os.symlink(way, path, target_is_directory=os.path.isdir(target))
        except OSError:  # Windows needs a privilege for it, and some file systems have no links
            shutil.copy2(target, path)
        self._stack.callback(lambda: os.unlink(path) if self.data[0].is_waiting else None)

    def _make_folder(self, folder: str) -> None:
        if folder and not os.path.isdir(folder):
            self._make_folder(os.path.dirname(folder))
            os.mkdir(folder)
            self._stack.callback(_remove_if_empty, folder)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def _changes(rows: Iterator[PlacedRow], *, take_out: bool) -> Iterator[Change]:
    for _, _, flagged in rows:
        if take_out and flagged.leaves:
            yield Change(flagged.start, flagged.stop, None)
        elif flagged.rewrite is not None:
            yield Change(flagged.start, flagged.stop, flagged.rewrite.after)
