"""How a dataset is loaded, and a problem that this causes."""

from typing import Literal, NamedTuple

from vllint.rules.base import NotedFile
from vllint.rules.load_dataset.kinds import Path

OLDEST, NEWEST = "4.0", "5.2"  # of the releases of `datasets` that were compared; the third is 4.8
Harm = Literal["stops", "corrupts", "none", "unknown"]  # none: the model never gets the changed value


class Loader(NamedTuple):
    """The version of `datasets` that a trainer uses, and how it calls it."""

    version: str = NEWEST
    keeps_blank_cells: bool = False  # it reads a CSV with na_filter off


class Problem(NamedTuple):
    """Something that goes wrong in loading a file. Its message reads "CAUSE, so load_dataset RESULT"."""

    file: NotedFile
    path: Path
    cause: str
    remedy: str
    result: str = "fails"
    harm: Harm = "stops"
    is_of_form: bool = False  # it lies in how the file is written, not in its types
    is_mixed: bool = False  # one chunk has two types at the path
    line: int | None = None  # the last one that the cause names
