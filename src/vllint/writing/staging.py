"""Write what `fix` made of a run. Everything is staged first, and committed only at the end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO

from vllint.commands.scan import PlacedRow, Scan
from vllint.errors import VllintError
from vllint.sources.base import Change, Source
from vllint.writing import quarantine
from vllint.writing.atomic import StagedFile
from vllint.writing.claim import Claim
from vllint.writing.commit import commit
from vllint.writing.destinations import Destinations


def write(scan: Scan, to: Destinations) -> list[str]:
    """Returns what was written."""
    claims = []
    if to.quarantine is not None:
        quarantine.check_allowed(scan, to.max_quarantine)
        claims.append(Claim(to.quarantine, scan, scan.files, to.versions))
        claims[0].check()
    moving = to.quarantine if any(file.tally.failing_rows for file in scan.files) else None
    try:
        with ExitStack() as stack:
            staging = _Staging(stack)
            staging.stage(scan, to, moving)
            for claim in claims:
                claim.staged = staging.aside
            commit(claims, staging.data, to.versions)
    except OSError as error:
        raise VllintError(f"can't write the result: {error.strerror or error}; no file is half-written") from error
    scan.quarantined = moving is not None
    return [*staging.outputs, *(quarantine.paths(moving) if moving else [])]


class _Staging:
    def __init__(self, stack: ExitStack) -> None:
        self.outputs: list[str] = []
        self._stack = stack
        self.aside: list[StagedFile] = []
        self.data: list[StagedFile] = []

    def stage(self, scan: Scan, to: Destinations, moving: str | None) -> None:
        sink = None
        if moving is not None:
            first = scan.files[0].source
            paths = quarantine.paths(moving)
            self.aside = [self._stack.enter_context(StagedFile(path, like=first.files[0])) for path in paths]
            sink = first.sink(self.aside[0].file)
            closing = self._stack.enter_context(ExitStack())
            closing.callback(sink.close)
        for file, output in zip(scan.files, to.outputs, strict=True):
            if not to.in_place or file.tally.fixed_rows or (sink and file.tally.failing_rows):
                self._rewrite(file.source, scan.rows(file), output, sink)
        if moving is not None:
            closing.close()
            quarantine.write_reasons(scan, self.aside[1].file)
        for staged in self.aside:
            staged.seal()

    def _rewrite(self, source: Source, rows: Iterator[PlacedRow], output: str, sink: object) -> None:
        opened: list[StagedFile] = []

        def opener(name: str) -> BinaryIO:
            path = os.path.normpath(os.path.join(output, name))
            self._make_folder(os.path.dirname(path))
            if opened:
                opened[-1].seal()
            opened.append(self._stack.enter_context(StagedFile(path, like=source.files[0])))
            return opened[-1].file

        source.rewrite(_changes(rows, take_out=sink is not None), opener, sink)
        opened[-1].seal()
        self.data += opened
        self.outputs.append(output)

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
        if flagged.rewrite is not None:
            yield Change(flagged.start, flagged.stop, flagged.rewrite.after)
        elif take_out and flagged.fails:
            yield Change(flagged.start, flagged.stop, None)
