"""Keeps outputs away from the datasets: a trainer loads all that a dataset's folder or pattern holds."""

import glob
import os
from fnmatch import fnmatch
from pathlib import PurePath

from vllint.core.errors import VllintError
from vllint.core.folders import is_within
from vllint.engine.plan import Plan


def check_outside_datasets(plan: Plan, option: str, paths: list[str]) -> None:
    """Raise if a path is, or lies in, a dataset of the trainer's config, whether or not this command reads it."""
    # A config may list thousands of files, and `fix` writes as many, so each side is resolved only once.
    listed: dict[str, str] = {}  # the dataset of each file or folder
    patterns: dict[str, str] = {}
    for dataset in plan.train.datasets if plan.train else ():
        for place in dataset.patterns or filter(None, [dataset.path]):  # a folder holds its own `files`
            places = patterns if _is_pattern(place) else listed
            places.setdefault(os.path.realpath(place), dataset.name)
    for path in paths:
        real = PurePath(os.path.realpath(path))
        names = [listed[place] for place in map(str, (real, *real.parents)) if place in listed]
        names += (name for pattern, name in patterns.items() if _matches(pattern, real))
        if names:
            raise VllintError(
                f"{option} {path} is inside the dataset {names[0]}, which the trainer loads; name another place"
            )


def check_outside_inputs(plan: Plan, quarantines: list[str], output: str | None) -> None:
    """Raise if a quarantine lies in a repaired folder, which is loaded whole unless it holds the whole project."""
    named = [one.dataset for one in plan.inputs if one.was_found and not one.listed]
    places = dict.fromkeys([*named, *([output] if named and output else [])])
    for place in (place for place in places if not _holds(place, os.getcwd())):
        for path in dict.fromkeys(quarantines):
            if _holds(place, path) and not plan.resolver.excludes(path):
                raise VllintError(
                    f"--quarantine {path} is inside {place}, so it would be loaded with the rest; name another place"
                )


def _holds(place: str, path: str) -> bool:
    """Whether `place`, which is a file, a folder or a pattern, takes in the path."""
    if _is_pattern(place):
        return _matches(os.path.realpath(place), PurePath(os.path.realpath(path)))
    return is_within(path, place)


def _is_pattern(place: str) -> bool:
    return glob.has_magic(place) and not os.path.exists(place)


def _matches(pattern: str, path: PurePath) -> bool:
    """Whether the pattern matches the path, or a folder above it. Both are resolved."""
    if "**" in pattern:
        return fnmatch(str(path), pattern.replace("**" + os.sep, "*"))
    return any(one.match(pattern) for one in (path, *path.parents))
