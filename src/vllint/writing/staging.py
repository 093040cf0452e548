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
from vllint.writing.destinations import Destinations, version


def write(scan: Scan, to: Destinations) -> list[str]:
    """Returns what was written."""
    if to.quarantine is not None:
        quarantine.check_allowed(scan, to.quarantine, to.max_quarantine)
    moving = to.quarantine if any(file.tally.failing_rows for file in scan.files) else None
    try:
        with ExitStack() as stack:
            staging = _Staging(stack)
            staging.stage(scan, to, moving)
            for path, known in to.versions.items():
                if version(path) != known:
                    raise VllintError(f"nothing was written: {path} changed while it was being fixed")
            if moving is not None:
                quarantine.check_free(moving)
            staging.commit()
    except OSError as error:
        raise VllintError(f"can't write the result: {error.strerror or error}; no file is half-written") from error
    scan.quarantined = moving is not None
    return [*staging.outputs, *(quarantine.paths(moving) if moving else [])]


class _Staging:
    def __init__(self, stack: ExitStack) -> None:
        self.outputs: list[str] = []
        self._stack = stack
        self._aside: list[StagedFile] = []
        self._data: list[StagedFile] = []

    def stage(self, scan: Scan, to: Destinations, moving: str | None) -> None:
        sink = None
        if moving is not None:
            first = scan.files[0].source
            paths = quarantine.paths(moving)
            self._aside = [self._stack.enter_context(StagedFile(path, like=first.files[0])) for path in paths]
            sink = first.sink(self._aside[0].file)
            closing = self._stack.enter_context(ExitStack())
            closing.callback(sink.close)
        for file, output in zip(scan.files, to.outputs, strict=True):
            if not to.in_place or file.tally.fixed_rows or (sink and file.tally.failing_rows):
                self._rewrite(file.source, scan.rows(file), output, sink)
        if moving is not None:
            closing.close()
            quarantine.write_reasons(scan, self._aside[1].file)
        for staged in self._aside:
            staged.seal()

    def commit(self) -> None:
        """The quarantine goes first: a crash in between leaves rows twice, never lost."""
        for staged in self._aside:
            staged.commit()
        for index, staged in enumerate(self._data):
            try:
                staged.commit()
            except OSError:
                for needless in self._aside if index == 0 else ():
                    with suppress(OSError):
                        os.unlink(needless.path)
                raise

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
        self._data += opened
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
