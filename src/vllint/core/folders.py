"""What is in local folders. `os.path`, `os.walk` and `glob` take a fault of the machine for "nothing there"."""

import fnmatch
import glob
import hashlib
import os
import stat
from collections.abc import Iterator
from itertools import islice

from vllint.core.retries import retried


def exists(path: str) -> bool:
    return _mode(path) != 0


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(_mode(path))


def listing(folder: str, most: int | None = None) -> tuple[list[str], list[str]]:
    """The names of its folders and of all else, sorted."""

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
    """As `os.walk` from the top, through links."""
    folders, others = listing(top)
    yield top, folders, others
    for name in folders:
        yield from walk(os.path.join(top, name))


def matches(pattern: str) -> list[str]:
    """As `glob.glob` with `recursive`, sorted."""
    folder, name = os.path.split(pattern)
    if not glob.has_magic(pattern):
        return [pattern] if exists(pattern) or os.path.islink(pattern) else []
    parents = filter(is_folder, matches(folder)) if folder else [""]
    # A lone ** gives the working directory as the empty path, which is a parent but no match.
    return sorted(filter(None, (path for parent in (*parents, *[""] * (folder == "**")) for path in _in(parent, name))))


def _in(parent: str, name: str) -> Iterator[str]:
    if not glob.has_magic(name):
        path = os.path.join(parent, name)
        yield from [path] if exists(path) or os.path.islink(path) else []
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


def state_file(kind: str, key: str) -> str:
    """Where vllint remembers something for this user, without touching the data's folders."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(home, "vllint", kind, hashlib.sha256(os.fsencode(key)).hexdigest()[:32])
