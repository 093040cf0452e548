"""Local files and folders. Unlike `os.path`, `os.walk` and `glob`, these never take a disk's fault for absence."""

import fnmatch
import glob
import hashlib
import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath

from vllint.core.retries import retried


def exists(path: str) -> bool:
    return _mode(path) != 0


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(_mode(path))


def listing(folder: str, most: int | None = None) -> tuple[list[str], list[str]]:
    """The names of a folder's subfolders and of its other contents, each sorted."""

    def once() -> tuple[list[str], list[str]]:
        folders: list[str] = []
        others: list[str] = []
        with os.scandir(folder or ".") as entries:
            for entry in islice(entries, most):
                is_inner = is_folder(entry.path) if entry.is_symlink() else entry.is_dir()
                (folders if is_inner else others).append(entry.name)
        return sorted(folders), sorted(others)

    return retried(folder or ".", once)


def walk(top: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Like `os.walk`, following links."""
    folders, others = listing(top)
    yield top, folders, others
    for name in folders:
        yield from walk(os.path.join(top, name))


def matches(pattern: str) -> list[str]:
    """Like `glob.glob` with `recursive=True`, sorted."""
    folder, name = os.path.split(pattern)
    if not glob.has_magic(pattern):
        return [pattern] if exists(pattern) or os.path.islink(pattern) else []
    parents = list(filter(is_folder, matches(folder))) if folder else [""]
    if folder == "**":  # it stands for the working directory too
        parents.append("")
    return sorted(path for parent in parents for path in _in(parent, name) if path)


def _in(parent: str, name: str) -> Iterator[str]:
    if not glob.has_magic(name):
        path = os.path.join(parent, name)
        if exists(path) or os.path.islink(path):
            yield path
        return
    try:
        folders, others = listing(parent)
    except PermissionError:
        return
    shown = [one for one in (*folders, *others) if name.startswith(".") or not one.startswith(".")]
    if name != "**":
        yield from (os.path.join(parent, one) for one in fnmatch.filter(shown, name))
        return
    yield os.path.join(parent, "")
    inner_folders = set(folders)
    for one in shown:
        path = os.path.join(parent, one)
        yield from (inner.rstrip(os.sep) for inner in _in(path, name)) if one in inner_folders else [path]


def _mode(path: str) -> int:
    try:
        return retried(path, os.stat, path).st_mode
    except (OSError, ValueError):
        return 0


def is_within(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies in it, once links are followed."""
    return PurePath(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def relative(path: str, start: str = ".") -> str:
    """Like `os.path.relpath`, but gives the absolute path where Windows has no relative one, across drives."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def state_file(kind: str, key: str) -> str:
    """Where vllint remembers something for this user, without touching the data's folders."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(home, "vllint", kind, hashlib.sha256(os.fsencode(key)).hexdigest()[:32])
