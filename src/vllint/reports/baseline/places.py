"""The names of files in a baseline. They start at its folder, so the working directory does not matter."""

import os
from functools import cache
from pathlib import PurePath

from vllint.commands.scan.scan import Scan
from vllint.core import folders
from vllint.core.secrets import without_secrets

MODEL = "<model>"


class Places:
    """Translates between a scan's paths and a baseline's names."""

    def __init__(self, baseline: str, scan: Scan) -> None:
        self._folder = os.path.realpath(os.path.dirname(baseline))
        paths = [file.source.path for file in scan.files] + ([scan.plan.train.path] if scan.plan.train else [])
        self._names = {path: self._name(path) for path in paths}
        self._given = set(self._names.values())
        self._by_target = {self._target(name): name for name in self._names.values()}
        self.respelled = cache(self._respelled)
        self.is_gone = cache(self._is_gone)

    def name(self, path: str) -> str:
        """The baseline's name for a finding's path."""
        return self._names.get(path, MODEL)

    def _respelled(self, name: str) -> str:
        """This scan's name for a file that was recorded by way of another link."""
        if name.startswith("<"):
            return f"<{without_secrets(name.strip('<>'))}>"
        return name if name in self._given else self._by_target.get(self._target(name), name)

    def _is_gone(self, name: str) -> bool:
        return not name.startswith("<") and not os.path.lexists(os.path.join(self._folder, name))

    def _name(self, path: str) -> str:
        if not os.path.isfile(path) and not os.path.isdir(path):  # a stream, a URL or a Hub id
            return f"<{without_secrets(path.strip('<>'))}>"
        # A link to the project is followed; a link from it to a disk or a cache, which differs by machine, is not.
        folder, name = os.path.split(os.path.abspath(path))
        forms = (folders.relative(os.path.join(one, name), self._folder) for one in (folder, os.path.realpath(folder)))
        nearest = min(forms, key=_steps_up)
        # A path that leads through the root, as to /data, would change with the depth of the checkout.
        is_apart = 0 < _steps_up(nearest) == len(PurePath(self._folder).parents)
        return (os.path.join(folder, name) if is_apart else nearest).replace(os.sep, "/")

    def _target(self, name: str) -> str:
        return os.path.realpath(os.path.join(self._folder, name))


def _steps_up(path: str) -> int:
    return path.split(os.sep).count("..")
