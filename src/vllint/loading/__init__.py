"""What `datasets.load_dataset` makes of a dataset's files, worked out without it."""

from collections.abc import Iterator
from importlib import import_module

from vllint.loading.base import DataFile, Loader, Problem
from vllint.sources.base import Source

_BUILDERS = {"CSV": "csv_files", "TSV": "csv_files", "Parquet": "table_files", "Arrow": "table_files"}


def problems(files: list[DataFile], loader: Loader) -> Iterator[Problem]:
    """The first at each key of each file. Takes the files of one dataset, in the order in which they are loaded."""
    seen = set()
    for builder in filter(None, dict.fromkeys(_builder(file.source) for file in files)):
        own = [file for file in files if _builder(file.source) == builder]
        for problem in import_module(f"{__name__}.{builder}").problems(own, loader):
            if (key := (problem.source.path, problem.path, problem.harm)) not in seen:
                seen.add(key)
                yield problem


def _builder(source: Source) -> str | None:
    return "json_files" if source.is_json else _BUILDERS.get(source.form)
