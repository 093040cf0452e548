"""What `mixed-schema` and `file-encoding` share: which files are loaded together, and how a problem is worded."""

import os
import re
from collections.abc import Hashable, Iterator

from vllint.core.findings import DraftFinding
from vllint.measure.trainer.base import Trainer
from vllint.rules import load_dataset as loading
from vllint.rules.base import NotedFile
from vllint.rules.load_dataset.base import NEWEST, DataFile, Loader, Problem
from vllint.rules.load_dataset.kinds import shown

_MOST_ORDERS = 16
_SHARD_NUMBER = re.compile(r"(?:(?<![^\W_])|(?<=part)|(?<=shard))\d+(?![^\W_])")  # not that of v2 or 10k


def version_of(trainer: Trainer) -> str:
    return trainer.loader.datasets_version or NEWEST


def datasets(files: list[NotedFile]) -> Iterator[list[NotedFile]]:
    """The files of one entry in the trainer's config. Without that, those of a folder that differ only in a number."""
    groups: dict[Hashable, list[NotedFile]] = {}
    for file in files:
        folder, name = os.path.split(file.source.path)
        shard_of = None if file.is_listed else (folder, _SHARD_NUMBER.sub("0", name))
        groups.setdefault((file.dataset, shard_of), []).append(file)
    return iter(groups.values())


def problems(files: list[NotedFile], version: str) -> Iterator[tuple[NotedFile, Problem]]:
    loader = Loader(version, files[0].context.trainer.loader.keeps_blank_cells and len(files) == 1)
    by_path = {file.source.path: file for file in files}
    data = [DataFile(file.source, file.oddities, file.kinds) for file in files]
    found = list(loading.problems(data, loader))
    may_differ = files[0].is_listed and files[0].context.trainer.loader.lists_unsorted
    for first in range(1, min(len(data), _MOST_ORDERS)) if may_differ else ():
        if not any(problem.harm == "stops" for problem in found):
            stops = (one for one in loading.problems(data[first:] + data[:first], loader) if one.harm == "stops")
            found += [one._replace(result=f"{one.result}, if the system lists that file first") for one in stops]
    return ((by_path[problem.source.path], problem) for problem in found)


def unjoinable(files: list[NotedFile]) -> Iterator[tuple[NotedFile, Problem]]:
    """Among the training sets of a config."""
    groups = list(datasets([file for file in files if file.is_training and file.context.trainer.loader.joins_datasets]))
    by_path = {file.source.path: file for file in files}
    data = [[DataFile(file.source, file.oddities, file.kinds) for file in group] for group in groups]
    for problem in loading.unjoinable(data, Loader(version_of(files[0].context.trainer))) if len(data) > 1 else ():
        yield by_path[problem.source.path], problem


def finding(problem: Problem, version: str, trainer: Trainer) -> DraftFinding:
    is_error = trainer.loader.uses_datasets and problem.harm in ("stops", "corrupts")
    return DraftFinding(
        f"{problem.cause}, so load_dataset in datasets {version} {problem.result}",
        None if problem.is_of_form else shown(problem.path) or None,
        remedy=problem.remedy,
        warning=not is_error,
        effect=("raises" if problem.harm == "stops" else "corrupts") if is_error else None,
    )
