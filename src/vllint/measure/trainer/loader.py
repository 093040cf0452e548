"""How a trainer loads rows: the columns that it reads, and what it refuses in a dataset."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from vllint.core.findings import DraftFinding
from vllint.core.settings import Settings
from vllint.data.containers.base import Source
from vllint.data.dialects import read_sample
from vllint.data.dialects.forms import Form
from vllint.data.dialects.sample import ChatSample, Sample
from vllint.data.dialects.skeleton import KeyUse
from vllint.data.dialects.view import View, parse_columns
from vllint.measure.trainer.setup import Part

ADDS_FIRST_MARKER = "adds_first_marker"  # an option of the datasets that InternVL's meta file lists


class OnFailure(StrEnum):
    """What a trainer does with a row that it can't load. Each value completes "the trainer ..."."""

    STOPS = "stops with an error"
    FILTERS = "filters the row out"
    TAKES_NEXT = "prints the error and trains on the next row in its place"
    TAKES_RANDOM = "trains on a random other row in its place"


class LoadedFile(NamedTuple):
    """One file of a run, for the faults that only several rows or datasets together show."""

    loader: "Loader"  # with the options of this file's dataset
    dataset: str
    rows: int
    notes: Callable[[], Iterable[tuple[int, int | None, Any]]]  # those of `note_taker`, each after its row and line


class Loader(Part):
    """Turns stored rows into samples. By default it reads every dialect, and refuses nothing."""

    reads_cache = False  # whether its rows come from the trainer's own cache of tokens
    uses_datasets: ClassVar[bool] = False
    datasets_version: ClassVar[str | None] = None  # where it pins one
    collates_raw_rows: ClassVar[bool] = False  # it has no loader, but takes rows as they are stored
    lists_unsorted: ClassVar[bool] = False  # a folder's files, so that any may be the first to be loaded
    joins_datasets: bool = False  # with all their columns, whose types must then agree
    keeps_blank_cells: ClassVar[bool] = False  # of a CSV, as text
    reads_forms: ClassVar[tuple[Form, ...]] = ()  # its loader refuses rows in the others

    @property
    def on_failure(self) -> OnFailure:
        return OnFailure.STOPS

    @property
    def skips_failures(self) -> bool:
        """Whether training goes on after a row that can't be loaded."""
        return self.on_failure is not OnFailure.STOPS

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        """With what its loader settles from the start of one dataset's files, such as the dialect."""
        return settings

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        """What it refuses in a file, given every key that any row has."""
        return iter(())

    def check_size(self, rows: int, dropped: int) -> Iterator[DraftFinding]:
        """What it refuses, given the rows of all its training sets and how many of them it drops."""
        return iter(())

    def note_taker(self) -> Callable[[ChatSample], Any] | None:
        """For one shard. It gives a note for `check_together` of some rows, and None of the rest."""
        return None

    def check_together(self, files: list[LoadedFile]) -> Iterator[tuple[LoadedFile, DraftFinding]]:
        """What it crashes on, though each row is sound."""
        return iter(())

    def view(self) -> View:
        return View(dict(self.settings.columns))

    @property
    def extra_keys(self) -> Mapping[str, KeyUse]:
        """Keys that it reads at any depth of a row, and that the dialects don't."""
        return {}

    def sample_of(self, row: Any) -> Sample:
        """Takes a row of its `view`. Raises NotASampleError."""
        return read_sample(row)

    @property
    def most_tries(self) -> int | None:
        """If it draws other rows in place of one that fails: after how many failures in a row it gives up."""
        return None


def with_decoded_columns(settings: Settings, source: Source, **options: Any) -> Settings:
    """Note the columns that `datasets` hands over as Pillow images, where the file can tell."""
    if (columns := source.image_columns) is not None:
        renames = parse_columns(dict(settings.columns))
        options["decoded_columns"] = tuple(sorted(renames.get(column, column) for column in columns))
    return settings.changed(trainer_options=(*settings.trainer_options, *options.items()))
