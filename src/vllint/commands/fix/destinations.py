"""Where `fix` writes. Everything that can be refused is refused here, before any work."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vllint.commands.fix import quarantine
from vllint.commands.scan.scan import Scan
from vllint.commands.writing.atomic import IN_PLACE, check_destination
from vllint.commands.writing.loaded_folders import check_outside_datasets, check_outside_inputs
from vllint.commands.writing.ownership import OutputFolder
from vllint.core import folders, storage
from vllint.core.errors import VllintError
from vllint.core.messages import counted
from vllint.core.retries import retried
from vllint.engine.plan import Plan

if TYPE_CHECKING:
    from vllint.commands.fix.project import Project

_TELLING_SUFFIXES = {".gz", ".zst", ".parquet", ".arrow", ".csv", ".tsv", ".tar"}
_FILE_SUFFIXES = {*_TELLING_SUFFIXES, ".json", ".jsonl", ".ndjson", ".pq", ".feather", ".tgz", ".zstd", ".txt"}
Versions = dict[str, tuple[object, ...]]


@dataclass(frozen=True)
class Destinations:
    """The files that one `fix` writes."""

    outputs: list[str]  # one for each input; the input itself for --in-place
    in_place: bool
    versions: Versions  # of the inputs' files, from before they were read
    quarantines: list[str]  # one for each input, or none; inputs may share one
    max_quarantine: float | None
    project: "Project | None" = None
    folder: OutputFolder | None = None  # if vllint chooses the outputs' names in it

    def origin(self, path: str) -> str:
        """What the output of this file is made from, for the folder's record. A project's config is part of that."""
        inputs = dict.fromkeys([self.project.original, path] if self.project else [path])
        return self.folder.origin("fix", *inputs) if self.folder else ""

    @property
    def paths(self) -> list[str]:
        """All that is read or written."""
        aside = (path for name in dict.fromkeys(self.quarantines) for path in quarantine.paths(name))
        return [*self.versions, *self.outputs, *aside, *(self.project.documents if self.project else ())]


def require_rewritable(plan: Plan, *, in_place: bool) -> None:
    for _, source, _ in plan.parts:
        if reason := source.refusal(in_place=in_place):
            raise VllintError(f"{source.path} ({source.form}) can't be rewritten: {reason}")


def plan_destinations(
    plan: Plan, output: str | None, aside: str | None, max_quarantine: float | None, *, whole_config: bool = False
) -> Destinations:
    """Choose and check the outputs. `whole_config` says that no PATH was named, so the inputs are a project's."""
    sources = [part.source for part in plan.parts]
    if any(storage.is_url(path) for path in (output, aside) if path):
        raise VllintError("fix writes atomically, so --output and --quarantine must be on a file system, not a URL")
    require_rewritable(plan, in_place=output is None)
    project, names = None, [one.name for one in plan.inputs]
    if output is None:
        outputs = [source.path for source in sources]
    elif whole_config and plan.train and not (len(sources) == 1 and names_a_file(output)):
        from vllint.commands.fix.project import plan_project

        project = plan_project(plan, plan.train, output, aside)
        outputs, names = project.outputs, [folders.relative(path, output) for path in project.outputs]
    else:
        outputs = _outputs(plan, output)
    documents = project.documents if project else {}
    read = [*plan.files, *(original for original, _ in documents.values())]
    files = {_identity(file) for file in read if not storage.is_url(file)}
    for source, path in zip(sources, outputs, strict=True):
        if source.is_folder:
            if folders.exists(path) and (not os.path.isdir(path) or os.listdir(path)):
                raise VllintError(f"--output {path} exists; a save_to_disk dataset needs a new or empty folder")
        elif output is not None and folders.exists(path) and _identity(path) in files:
            raise VllintError(f"--output {path} is an input; name another file, or for a repair use --in-place")
        elif path == output or os.path.isdir(os.path.dirname(path) or "."):
            check_destination(IN_PLACE if output is None else "--output", path, plan.config_files)
    for path in filter(os.path.exists, documents):
        check_destination("--output", path, read)
    quarantines = [] if aside is None else _quarantines(plan, aside, names, whole_config)
    written = {os.path.realpath(path): path for path in (*outputs, *documents, *(project.links if project else ()))}
    aside_files = [path for name in dict.fromkeys(quarantines) for path in quarantine.paths(name)]
    for path in aside_files:
        if other := written.get(os.path.realpath(path)):
            raise VllintError(f"--quarantine {path} would overwrite {other}")
        if aside in quarantines or os.path.isdir(os.path.dirname(path)):
            check_destination("--quarantine", path, read if os.path.exists(path) else [])
    check_outside_datasets(plan, "--quarantine", aside_files)
    check_outside_inputs(plan, quarantines, output)
    versions = {file: version(file) for file in read}
    folder = None
    if output is not None:
        check_outside_datasets(plan, "--output", outputs)
        folder = OutputFolder(output, holds_record=project is not None) if project or outputs != [output] else None
    return Destinations(outputs, output is None, versions, quarantines, max_quarantine, project, folder)


def names_a_file(path: str) -> bool:
    return os.path.isfile(path) or (not _names_a_folder(path) and os.path.splitext(path)[1].lower() in _FILE_SUFFIXES)


def _names_a_folder(path: str) -> bool:
    return os.path.isdir(path) or path.endswith(os.sep)


def _quarantines(plan: Plan, aside: str, names: list[str], whole_config: bool) -> list[str]:
    """The quarantine of each input: one file for all, or a file each in a folder."""
    sources = [part.source for part in plan.parts]
    paths = [aside] * len(sources)
    is_folder = _names_a_folder(aside) or (len(sources) > 1 and not names_a_file(aside))
    if aside.endswith(os.sep) or (whole_config and is_folder):
        pairs = zip(names, sources, strict=True)
        names = [f"{'rows' if name == '.' else name}.arrow" if source.is_folder else name for name, source in pairs]
        paths = [os.path.join(aside, name) for name in names]
    if len({(path, source.shape) for path, source in zip(paths, sources, strict=True)}) > len(set(paths)):
        remedy = "; name a folder, with a / at its end" if aside in paths else ""
        raise VllintError(f"--quarantine is one file, so all inputs must have the same form and columns{remedy}")
    return paths


def _outputs(plan: Plan, output: str) -> list[str]:
    """The output of each input. A single named file goes to `output`; more go into it, and keep their layout."""
    if len(plan.inputs) == 1 and not (only := plan.inputs[0]).was_found and not only.source.is_folder:
        return [os.path.join(output, only.name) if os.path.isdir(output) or output.endswith(os.sep) else output]
    if os.path.exists(output) and not os.path.isdir(output):
        raise VllintError(f"--output {output} must be a folder for these inputs")
    outputs = [os.path.normpath(os.path.join(output, one.name)) for one in plan.inputs]
    if len(set(outputs)) < len(outputs):
        raise VllintError(f"two inputs have the same name, so they can't both go to {output}")
    return outputs


def _identity(path: str) -> tuple[int, int]:
    status = retried(path, os.stat, path)
    return status.st_dev, status.st_ino


def version(path: str) -> tuple[object, ...]:
    """What changes when the file does."""
    if storage.is_url(path):
        storage.filesystem(path)[0].invalidate_cache()
        entry = storage.call(path, "info")
        return entry["size"], entry.get("ETag") or entry.get("etag") or entry.get("mtime")
    status = retried(path, os.stat, path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def misleading_suffixes(scan: Scan, to: Destinations) -> Iterator[str]:
    for file, output in zip(scan.files, to.outputs, strict=True):
        old, new = (os.path.splitext(path)[1].lower() for path in (file.source.path, output))
        if old != new and {old, new} & _TELLING_SUFFIXES and new in {*_TELLING_SUFFIXES, ".json", ".jsonl"}:
            yield f"{output} has the form and compression of {file.source.path}, whatever its suffix says"


def leftover_shards(scan: Scan, to: Destinations) -> Iterator[str]:
    """A notice for each output folder of shards that holds others too, such as one whose input has been renamed."""
    if to.in_place or to.project:  # a project refuses them
        return
    shards = [output for one, output in zip(scan.plan.inputs, to.outputs, strict=True) if one.was_found]
    written = set(map(os.path.abspath, to.paths))
    for folder, suffix in dict.fromkeys((os.path.dirname(path), os.path.splitext(path)[1]) for path in shards):
        files = (os.path.join(folder, name) for name in folders.listing(folder)[1] if name.endswith(suffix))
        if suffix and (others := [path for path in files if os.path.abspath(path) not in written]):
            yield f"{folder} holds {counted(len(others), 'other file')}, such as {others[0]}, which would be loaded too"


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
