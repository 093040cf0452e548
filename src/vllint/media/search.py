"""Looks for a missing media file under other roots and other spellings."""

import os
import threading
import unicodedata
from functools import cached_property, lru_cache
from itertools import islice

from vllint.core.findings import Failure
from vllint.core.folders import exists, is_file, is_folder, listing, relative
from vllint.core.messages import quoted
from vllint.core.retries import retried

_MEDIA_FOLDERS: tuple[str, ...] = ("images", "image", "imgs", "img", "videos", "video", "frames")
_MEDIA_FOLDERS += ("audios", "audio", "wavs", "media", "data")
_MAX_ROOTS = 200
_MAX_NAMES = 5000  # looked at in one folder while searching for roots


class Search:
    """Explains why a path was not found, and suggests the path or the media root that would work."""

    def __init__(self, roots: tuple[str, ...], dataset_folder: str) -> None:
        self._roots = roots
        self._dataset_folder = dataset_folder
        self._names = lru_cache(maxsize=64)(_names_by_folded_form)
        self._listing = threading.Lock()  # or each thread that reads ahead would list the same folder
        self._roots_holding = lru_cache(maxsize=4096)(self._find_roots_holding)

    def explain(self, path: str) -> Failure:
        for root in self._roots:
            if spellings := self._respell(root, path):
                cause = _cause(path, spellings[0])
                return Failure("missing", f"does not exist, but {quoted(spellings[0])} does ({cause})", "", spellings)
        others = () if os.path.isabs(path) else self._roots_holding(path.split("/")[0])
        candidates = {os.path.realpath(file): root for root in others if is_file(file := os.path.join(root, path))}
        if not candidates:
            where = "" if os.path.isabs(path) else " under " + " or ".join(map(_shown, self._roots))
            return Failure("missing", f"does not exist{where}")
        roots = tuple(candidates.values())
        found_as = tuple(relative(file, os.path.realpath(self._roots[0])) for file in candidates)
        reason = f"would be found with --media-root {' or '.join(map(_shown, roots[:3]))}"
        return Failure("missing", f"does not exist, but {reason}", "", found_as, roots)

    def _respell(self, root: str, path: str) -> tuple[str, ...]:
        """Existing files whose path differs only in separators, case, Unicode form or outer spaces."""
        path = path.strip().replace("\\", "/")
        spellings = ["/" if path.startswith("/") else ""]
        for name in filter(None, path.split("/")):
            spellings = [
                os.path.join(folder, actual)
                for folder in spellings[:8]
                for actual in self._fitting(os.path.join(root, folder), name)
            ]
        return tuple(spelling for spelling in spellings if is_file(os.path.join(root, spelling)))

    def _fitting(self, folder: str, name: str) -> list[str]:
        if exists(os.path.join(folder, name)):
            return [name]
        folded = _folded(name)
        with self._listing:
            names = self._names(folder or ".").get(folded, ())
        is_there = folded != name and exists(os.path.join(folder, folded))
        return sorted((*names, folded) if is_there else names)

    def _find_roots_holding(self, name: str) -> list[str]:
        with self._listing:
            folders = self._nearby_folders
        return [root for root in folders if exists(os.path.join(root, name))]

    @cached_property
    def _nearby_folders(self) -> list[str]:
        """Folders in and just above the dataset's. Its other siblings may be other datasets."""
        parent = os.path.join(self._dataset_folder, "..")
        folders = [self._dataset_folder, ".", parent, os.path.join(parent, "..")]
        folders += [os.path.join(parent, name) for name in _MEDIA_FOLDERS]
        level = list(dict.fromkeys([self._roots[0], self._dataset_folder]))
        for _ in range(3):
            level = list(islice((inner for folder in level for inner in _subfolders(folder)), _MAX_ROOTS))
            folders += level
        return list(dict.fromkeys(os.path.normpath(folder) for folder in folders if is_folder(folder or ".")))


def _shown(root: str) -> str:
    return root or "."


def _subfolders(folder: str) -> list[str]:
    try:
        names, _ = listing(folder, _MAX_NAMES)
    except OSError:
        return []
    return [os.path.join(folder, name) for name in names if not name.startswith(".")]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _names_by_folded_form(folder: str) -> dict[str, tuple[str, ...]]:
    """List a folder's names by their case-folded form, but for those that equal it and need no list."""

    def once() -> dict[str, tuple[str, ...]]:
        names: dict[str, tuple[str, ...]] = {}
        with os.scandir(folder) as files:
            for file in files:
                if (folded := _folded(file.name)) != file.name:
                    names[folded] = (*names.get(folded, ()), file.name)
        return names

    try:
        return retried(folder, once)
    except (OSError, ValueError):
        return {}


def _cause(written: str, actual: str) -> str:
    causes = []
    if "\\" in written:
        causes.append("backslashes as separators")
    if written != written.strip():
        causes.append("spaces round the path")
    written, actual = os.path.normpath(written.strip().replace("\\", "/")), os.path.normpath(actual)
    if unicodedata.normalize("NFC", written) != unicodedata.normalize("NFC", actual):
        causes.append("another letter case")
    if written.casefold() != actual.casefold():
        causes.append("another Unicode form")
    return ", ".join(causes) or "a trailing separator"
