"""Write what `fix` made of a run. Everything is staged first, and committed only at the end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from vllint.errors import VllintError
from vllint.pipeline import quarantine
from vllint.pipeline.atomic import StagedFile, check_destination, same_file
from vllint.pipeline.reduce import FileResult
from vllint.pipeline.run import Run
from vllint.sources.base import Change, Source


@dataclass(frozen=True)
class Destinations:
    outputs: dict[str, str]  # by input; the input itself for --in-place
    versions: dict[str, tuple[int, ...]]  # of the inputs, from before they were read
    quarantine: str | None
    max_quarantine: float | None

    @property
    def paths(self) -> list[str]:
        extra = [self.quarantine, quarantine.reasons_path(self.quarantine)] if self.quarantine else []
        return [*self.outputs.values(), *extra]


def plan_destinations(
    sources: list[Source], output: str | None, quarantine_path: str | None, max_quarantine: float | None
) -> Destinations:
    """With no `output`, each input is its own. With several inputs, `output` is a folder."""
    inputs = [source.path for source in sources]
    outputs = dict(zip(inputs, inputs, strict=True))
    if output is not None and (len(inputs) > 1 or os.path.isdir(output) or output.endswith(os.sep)):
        if os.path.exists(output) and not os.path.isdir(output):
            raise VllintError(f"--output {output} must be a folder when there are several inputs")
        outputs = {path: os.path.join(output, os.path.basename(path)) for path in inputs}
        if len(set(outputs.values())) < len(inputs):
            raise VllintError(f"two inputs have the same name, so they can't both go to {output}")
        os.makedirs(output, exist_ok=True)
    elif output is not None:
        outputs = {inputs[0]: output}
    for path in outputs.values():
        if output is not None and any(same_file(path, other) for other in inputs):
            raise VllintError(f"--output {path} is an input; use --in-place to replace it")
        check_destination("--in-place" if output is None else "--output", path, [])
    if quarantine_path is not None:
        if len({source.form for source in sources}) > 1:
            raise VllintError("--quarantine is one file, so all inputs must have the same form")
        for path in (quarantine_path, quarantine.reasons_path(quarantine_path)):
            check_destination("--quarantine", path, [*inputs, *outputs.values()])
    return Destinations(outputs, {path: _version(path) for path in inputs}, quarantine_path, max_quarantine)


def write(run: Run, to: Destinations) -> list[str]:
    """Returns the files written."""
    if to.quarantine is not None:
        quarantine.check_allowed(run, to.quarantine, to.max_quarantine)
    moving = to.quarantine if any(file.tally.failing_rows for file in run.files) else None
    try:
        with ExitStack() as stack:
            aside, data = _stage(run, to, moving, stack)
            for path, version in to.versions.items():
                if _version(path) != version:
                    raise VllintError(f"nothing was written: {path} changed while it was being fixed")
            if moving is not None:
                quarantine.check_free(moving)
            _commit(aside, list(data.values()))
    except OSError as error:
        raise VllintError(f"can't write the result: {error.strerror or error}; no file is half-written") from error
    run.quarantined = moving is not None
    return [*data, *([moving, quarantine.reasons_path(moving)] if moving else [])]


def _stage(
    run: Run, to: Destinations, moving: str | None, stack: ExitStack
) -> tuple[list[StagedFile], dict[str, StagedFile]]:
    first = run.files[0].source
    paths = [moving, quarantine.reasons_path(moving)] if moving else []
    aside = [stack.enter_context(StagedFile(path, like=first.path)) for path in paths]
    sink = first.sink(aside[0].file) if aside else None
    data = {}
    for file in run.files:
        path, output = file.source.path, to.outputs[file.source.path]
        if output != path or file.tally.fixed_rows or (sink and file.tally.failing_rows):
            staged = data[output] = stack.enter_context(StagedFile(output, like=path))
            file.source.rewrite(_changes(file, take_out=sink is not None), staged.file, sink)
            staged.seal()
    if sink is not None:
        sink.close()
        quarantine.write_reasons(run, aside[1].file)
    for staged in aside:
        staged.seal()
    return aside, data


def _commit(aside: list[StagedFile], data: list[StagedFile]) -> None:
    """The quarantine goes first: a crash in between leaves rows twice, never lost."""
    for staged in aside:
        staged.commit()
    for index, staged in enumerate(data):
        try:
            staged.commit()
        except OSError:
            for needless in aside if index == 0 else ():
                with suppress(OSError):
                    os.unlink(needless.path)
            raise


def _changes(file: FileResult, *, take_out: bool) -> Iterator[Change]:
    for result in file.rows():
        if result.repair is not None:
            yield Change(result.start, result.stop, result.repair.after)
        elif take_out and result.fails:
            yield Change(result.start, result.stop, None)


def _version(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stranded_media(run: Run, to: Destinations) -> Iterator[str]:
    """A notice for each output from which the rows' relative media paths no longer lead anywhere."""
    for file in run.files:
        output, path = to.outputs[file.source.path], file.relative_path
        old, new = (run.session.media_roots(os.path.dirname(place)) for place in (file.source.path, output))
        if path is None or same_file(old[0] or ".", new[0] or "."):
            continue
        if not any(os.path.exists(os.path.join(root, path)) for root in new):
            root = old[0] or "."
            yield f"the relative media paths in {output} do not resolve from there; use --media-root {root}"
