"""Keeps outputs away from the datasets: a trainer loads all that a dataset's folder or pattern holds."""

import glob
import os
from fnmatch import fnmatch
from pathlib import PurePath

from vllint.core.errors import VllintError
from vllint.engine.plan import Plan


def check_outside_datasets(plan: Plan, option: str, paths: list[str]) -> None:
    """Raise if a path is, or lies in, a dataset of the trainer's config, whether or not this command reads it."""
    for dataset in plan.train.datasets if plan.train else ():
        places = dataset.patterns or list(filter(None, [dataset.path]))  # a folder holds its own `files`
        for path in paths:
            if any(_holds(place, path) for place in places):
                raise VllintError(
                    f"{option} {path} is inside the dataset {dataset.name}, which the trainer loads; name another place"
                )


def check_outside_inputs(plan: Plan, quarantines: list[str], output: str | None) -> None:
    """Raise if a quarantine lies in a repaired folder, which is loaded whole unless it holds the whole project."""
    named = [one.dataset for one in plan.inputs if one.was_found and not one.listed]
    places = dict.fromkeys([*named, *([output] if named and output else [])])
    for place in (place for place in places if not _holds(place, os.getcwd())):
        for path in quarantines[::2]:  # the rows; their reasons stand beside them
            if _holds(place, path) and not plan.resolver.excludes(path):
                raise VllintError(
                    f"--quarantine {path} is inside {place}, so it would be loaded with the rest; name another place"
                )


def _holds(place: str, path: str) -> bool:
    """Whether `place`, which is a file, a folder or a pattern, takes in the path."""
    real, top = PurePath(os.path.realpath(path)), os.path.realpath(place)
    if os.path.exists(place) or not glob.has_magic(place):
        return real.is_relative_to(top)
    if "**" in top:
        return fnmatch(str(real), top.replace("**" + os.sep, "*"))
    return any(one.match(top) for one in (real, *real.parents))
