"""What `datasets.load_dataset` makes of a dataset's files, worked out without it."""

from collections.abc import Iterator
from importlib import import_module
from itertools import islice

from vllint.core.messages import location
from vllint.data.containers.base import Source
from vllint.rules.load_dataset.base import DataFile, Loader, Problem
from vllint.rules.load_dataset.casting import named
from vllint.rules.load_dataset.kinds import Path

_BUILDERS = {"CSV": "csv_files", "TSV": "csv_files", "Parquet": "table_files", "Arrow": "table_files"}
_BUILDERS |= {"a WebDataset shard": "tar_files"}


def problems(files: list[DataFile], loader: Loader) -> Iterator[Problem]:
    """The first at each key of each file. Takes the files of one dataset, in the order in which they are loaded."""
    seen = set()
    for builder in filter(None, dict.fromkeys(_builder(file.source) for file in files)):
        own = [file for file in files if _builder(file.source) == builder]
        for problem in import_module(f"{__name__}.{builder}").problems(own, loader):
            if (key := (problem.source.path, problem.path, problem.harm)) not in seen:
                seen.add(key)
                yield problem


def unjoinable(datasets: list[list[DataFile]], loader: Loader) -> Iterator[Problem]:
    """`concatenate_datasets` fills in a missing or null column or key, but takes a list only with the same type."""
    seen: list[tuple[Source, dict[Path, str]]] = []
    for files in datasets:
        if (builder := _builder(source := files[0].source)) not in ("json_files", "table_files"):
            continue
        own = import_module(f"{__name__}.{builder}").types(files, loader)
        clashes = ((other, path, types) for other, types in seen for path in own | types if _clash(path, own, types))
        for other, path, types in islice(clashes, 1):
            here, there = (one.get(path, "no value") for one in (own, types))
            cause = f"{named(path)} has {here} here and {there} in {location(other.path, None, None)}"
            yield Problem(source, path, cause, "Give all datasets one schema.", "makes datasets that can't be joined")
        seen += [(source, own)] if all(own != types for _, types in seen) else []


def _clash(path: Path, one: dict[Path, str], other: dict[Path, str]) -> bool:
    kinds = [types.get(path, "null") for types in (one, other)]
    if 0 not in path:
        return kinds[0] != kinds[1] and "null" not in kinds
    outer = path[: path.index(0)]
    if "null" in (one.get((*outer, 0), "null"), other.get((*outer, 0), "null")):  # lists that are all empty
        return False
    is_lacking = path[-1] != 0 and (path in one) != (path in other)
    return one.get(outer) == other.get(outer) and (kinds[0] != kinds[1] or is_lacking)


def _builder(source: Source) -> str | None:
    return "json_files" if source.is_json else _BUILDERS.get(source.form)
