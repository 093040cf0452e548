"""WebDataset shards in `load_dataset`: the first five samples settle which files a sample has."""

from collections.abc import Iterator

from vllint.core.messages import quoted
from vllint.data.containers.webdataset import UNEVEN_START
from vllint.media.kinds import kind_of_file
from vllint.rules.base import NotedFile
from vllint.rules.load_dataset.base import Loader, Problem

_REMEDY = "Give every sample the same files, and keep a sample's files next to each other."


def problems(files: list[NotedFile], _loader: Loader) -> Iterator[Problem]:
    if UNEVEN_START in files[0].oddities:
        yield Problem(files[0], (), f"the file {UNEVEN_START.what}", _REMEDY, is_of_form=True)
        return
    first: list[str] = []
    for file in files:
        for oddity in sorted((one for one in file.oddities if one.cause == "members"), key=lambda one: one.offset):
            fields = list(oddity.names)
            first = first or fields
            for field in (one for one in fields if one not in first):
                cause = f"a later sample has a {quoted(f'.{field}', 40)} file, which the first five lack"
                is_read = kind_of_file(f"x.{field}") or field in ("json", "txt")
                yield Problem(file, (field,), cause, _REMEDY, "leaves it out", "corrupts" if is_read else "none")
