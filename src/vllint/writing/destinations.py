"""Where `fix` writes. Everything that can be refused is refused here, before any work."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from vllint import storage
from vllint.commands.scan import Scan
from vllint.errors import VllintError
from vllint.plan import Plan
from vllint.writing import quarantine
from vllint.writing.atomic import IN_PLACE, check_destination

_TELLING_SUFFIXES = {".gz", ".zst", ".parquet", ".arrow", ".csv", ".tsv", ".tar"}
Versions = dict[str, tuple[object, ...]]


@dataclass(frozen=True)
class Destinations:
    outputs: list[str]  # one for each input; the input itself for --in-place
    in_place: bool
    versions: Versions  # of the inputs' files, from before they were read
    quarantine: str | None
    max_quarantine: float | None

    @property
    def paths(self) -> list[str]:
        return self.outputs + (quarantine.paths(self.quarantine) if self.quarantine else [])


def require_rewritable(plan: Plan, *, in_place: bool) -> None:
    for _, source, _ in plan.parts:
        if reason := source.refusal(in_place=in_place):
            raise VllintError(f"{source.path} ({source.form}) can't be rewritten: {reason}")


def plan_destinations(plan: Plan, output: str | None, aside: str | None, max_quarantine: float | None) -> Destinations:
    sources = [part.source for part in plan.parts]
    if any(storage.is_url(path) for path in (output, aside) if path):
        raise VllintError("fix writes atomically, so --output and --quarantine must be on a file system, not a URL")
    require_rewritable(plan, in_place=output is None)
    outputs = [source.path for source in sources] if output is None else _outputs(plan, output)
    files = {_identity(file) for file in plan.files if not storage.is_url(file)}
    for source, path in zip(sources, outputs, strict=True):
        if source.is_folder:
            if os.path.exists(path) and (not os.path.isdir(path) or os.listdir(path)):
                raise VllintError(f"--output {path} exists; a save_to_disk dataset needs a new or empty folder")
        elif output is not None and os.path.exists(path) and _identity(path) in files:
            raise VllintError(f"--output {path} is an input; use --in-place to replace it")
        elif path == output or os.path.isdir(os.path.dirname(path) or "."):
            check_destination(IN_PLACE if output is None else "--output", path, [])
    if aside is not None:
        if len({source.shape for source in sources}) > 1:
            raise VllintError("--quarantine is one file, so all inputs must have the same form and columns")
        for path in quarantine.paths(aside):
            check_destination("--quarantine", path, [*plan.files, *outputs])
    return Destinations(outputs, output is None, {file: version(file) for file in plan.files}, aside, max_quarantine)


def _outputs(plan: Plan, output: str) -> list[str]:
    """One named file goes to `output`. Anything more goes into it, as a folder, and keeps its layout."""
    if len(plan.inputs) == 1 and not (only := plan.inputs[0]).was_found and not only.source.is_folder:
        return [os.path.join(output, only.name) if os.path.isdir(output) or output.endswith(os.sep) else output]
    if os.path.exists(output) and not os.path.isdir(output):
        raise VllintError(f"--output {output} must be a folder for these inputs")
    outputs = [os.path.normpath(os.path.join(output, one.name)) for one in plan.inputs]
    if len(set(outputs)) < len(outputs):
        raise VllintError(f"two inputs have the same name, so they can't both go to {output}")
    return outputs


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def version(path: str) -> tuple[object, ...]:
    if storage.is_url(path):
        storage.filesystem(path)[0].invalidate_cache()
        entry = storage.call(path, "info")
        return entry["size"], entry.get("ETag") or entry.get("etag") or entry.get("mtime")
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def misleading_suffixes(scan: Scan, to: Destinations) -> Iterator[str]:
    for file, output in zip(scan.files, to.outputs, strict=True):
        old, new = (os.path.splitext(path)[1].lower() for path in (file.source.path, output))
        if old != new and {old, new} & _TELLING_SUFFIXES and new in {*_TELLING_SUFFIXES, ".json", ".jsonl"}:
            yield f"{output} has the form and compression of {file.source.path}, whatever its suffix says"


def stranded_media(scan: Scan, to: Destinations) -> Iterator[str]:
    """A notice for each output from which the rows' relative media paths no longer lead anywhere."""
    for file, output in zip(scan.files, to.outputs, strict=True):
        path, depth = file.relative_path, len(file.source.folders)
        above = tuple(os.path.join(output, *[".."] * up) for up in range(depth))
        folders = tuple(map(os.path.normpath, above)) if file.source.is_folder else (os.path.dirname(output),)
        old, new = file.session.media_roots(file.source.folders), file.session.media_roots(folders)
        if path is None or storage.same_file(old[0] or ".", new[0] or "."):
            continue
        if not any(storage.exists(os.path.join(root, path)) for root in new):
            root = next((root for root in old if storage.exists(os.path.join(root, path))), old[0])
            yield f"the relative media paths in {output} do not resolve from there; use --media-root {root or '.'}"
