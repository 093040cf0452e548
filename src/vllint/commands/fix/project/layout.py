"""Where each of a project's datasets goes in the output folder."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from vllint.core.errors import VllintError
from vllint.core.folders import is_within
from vllint.core.storage import same_file
from vllint.data.containers.base import Source


class Layout:
    """Maps old paths to new ones. A file or folder keeps its name, and a folder keeps its inside."""

    def __init__(self, named: list[str], sources: list[Source], output: str, taken: list[str]) -> None:
        self._output = output
        self._sources = {os.path.abspath(source.path): source for source in sources}
        self._holding = holding = {str(above) for path in self._sources for above in (path, *PurePath(path).parents)}
        self._by_target = {os.path.realpath(path): path for path in holding}
        roots = dict.fromkeys(root for root in map(os.path.abspath, named) if root in holding)
        outermost = [root for root in roots if not any(str(above) in roots for above in PurePath(root).parents)]
        self._places = {root: os.path.join(output, name) for root, name in _names(outermost, taken).items()}
        self._folders = [root for root in outermost if os.path.isdir(root)]
        if len(outermost) == 1 and all(source.is_folder for source in sources):
            self._places = {outermost[0]: output}  # `load_from_disk` does not mind a config beside its files

    def moved(self, path: str) -> str | None:
        """The new path of a file or folder, or None. Two links to one file get one copy."""
        path = os.path.abspath(path)
        for form in (path, self._by_target.get(os.path.realpath(path), path)):
            for root in map(str, (form, *PurePath(form).parents)):
                if root in self._places and os.path.lexists(form):
                    return os.path.normpath(os.path.join(self._places[root], os.path.relpath(form, root)))
        return None

    def companions(self) -> dict[str, str]:
        """The other files of the datasets' folders, such as a dataset card or images, by their new paths."""
        own = {os.path.abspath(file) for source in self._sources.values() for file in source.files}
        files = (file for folder in self._folders for file in _files_in(folder))
        return {str(self.moved(file)): file for file in files if file not in own and file not in self._holding}

    def check(self, written: set[str], links: dict[str, str], quarantine: str | None) -> None:
        """Raise if a dataset's new folder would hold anything else, since a trainer loads all of it."""
        for folder in self._folders:
            place = self._places[folder]
            if place == self._output:
                continue
            if quarantine and is_within(quarantine, place):
                why = f"the rows in {quarantine} would be trained on as part of {place}"
                raise VllintError(f"{why}; name another place")
            for file in _files_in(place):
                if os.path.normpath(file) not in written and not (file in links and same_file(file, links[file])):
                    raise VllintError(f"{file} would be trained on too; remove it, or name another --output")


def check_untouched(datasets: list[str], written: list[str]) -> None:
    """Raise if writing would change a dataset of the project that was not read."""
    real = {os.path.realpath(path): path for path in datasets if os.path.exists(path)}
    for path in written:
        own = PurePath(os.path.realpath(path))
        if dataset := next((real[place] for place in map(str, (own, *own.parents)) if place in real), None):
            raise VllintError(f"writing {path} would change the dataset {dataset}; name another place")


def _names(roots: list[str], taken: list[str]) -> dict[str, str]:
    """Name each root in the output. Those that share a name get a folder each, named after their parent."""
    uses = Counter(os.path.basename(name).casefold() for name in (*roots, *taken))
    names = {}
    for root in roots:
        parent, name = os.path.split(root)
        if uses[name.casefold()] > 1:
            stem = os.path.basename(parent).lstrip(".") or "data"
            forms = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(uses) + 2))
            folder = next(form for form in forms if not uses[form.casefold()])
            uses[folder.casefold()], name = 1, os.path.join(folder, name)
        names[root] = name
    return names


def _files_in(top: str) -> Iterator[str]:
    """Yield a folder's files as loaders see them: none hidden, and none of a saved dataset."""
    for folder, subfolders, names in os.walk(top):
        is_saved = "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= set(names)
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        subfolders[:] = [name for name in subfolders if not is_saved and not name.startswith(".")]
        yield from (os.path.join(folder, name) for name in (*names, *links) if not is_saved and name[0] != ".")
