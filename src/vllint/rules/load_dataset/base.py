"""What the loader is given, and what goes wrong with it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from vllint.data.containers.base import Oddity, Source
from vllint.rules.load_dataset.kinds import Path
from vllint.rules.load_dataset.survey import Notes

OLDEST, NEWEST = "4.0", "5.2"  # of the releases of `datasets` that were compared; the third is 4.8


class Loader(NamedTuple):
    version: str = NEWEST
    keeps_blank_cells: bool = False  # it reads a CSV with na_filter off


class DataFile(NamedTuple):
    source: Source
    oddities: list[Oddity]
    notes: Callable[[], Notes]


class Problem(NamedTuple):
    """Reads "CAUSE, so load_dataset RESULT"."""

    source: Source
    path: Path
    cause: str
    remedy: str
    result: str = "fails"
    harm: Literal["stops", "corrupts", "none", "unknown"] = "stops"  # none: the model never gets the changed value
    is_of_form: bool = False  # not of types
    is_mixed: bool = False  # one chunk has two types at the path
