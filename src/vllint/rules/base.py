"""A rule: its checks, and the documentation that `vllint rule` and the docs page show."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllint.core.findings import DraftFinding, Failure, LostRow, Severity, Tally, Unchecked
from vllint.data.containers.base import Oddity, Record, Source
from vllint.measure.pack import PackedRow
from vllint.measure.row import AnyRow, ChatRow, Context, Item, StoredRow
from vllint.measure.structure import Structure
from vllint.measure.trainer.sampler import Sampler
from vllint.measure.truncation import Truncation
from vllint.media.analysis import Analysis
from vllint.models.model import Model
from vllint.rules.load_dataset.survey import Notes
from vllint.rules.repairs import Edit

Result = DraftFinding | Unchecked | LostRow
Results = Iterable[Result]


class Example(NamedTuple):
    """Run as a test, under the qwen3-vl preset. Media files are made from their names."""

    row: Any  # a row, or the text of a line; a tuple for several
    flags: str = ""
    given: str = ""  # what must hold beside the row
    config: str = ""  # the text of train.yaml, if the flags name it


class SafetyCheck(NamedTuple):
    """For a repair of which only the whole file tells whether it is safe."""

    note: Callable[[AnyRow], Any]  # of each row that has the rule's finding, or None
    judge: Callable[["NotedFile"], Callable[[Any], bool]]  # gives whether the row with a note needs --unsafe
    remedy: str


class Repair(NamedTuple):
    edit: Callable[[Any], Edit]  # takes the row, and raises DeclinedError if it does not apply
    safety: str  # for the docs; each Edit says which it is
    step: int  # lower ones are tried first: a corrected path gives the drift repair its second source
    safety_check: SafetyCheck | None = None


class NotedFile(NamedTuple):
    """One file of a run, as a dataset rule gets it at the end."""

    source: Source
    context: Context
    tally: Tally
    oddities: list[Oddity]
    notes: Callable[[], Notes]  # the rule's own, from the disk: row, line and note
    dataset: str  # the entry in the trainer's config, or the path, that led to it
    is_listed: bool  # in that config
    is_training: bool  # it is one of that config's training sets, and all the others are in this run too
    kinds: Callable[[], Notes]  # where each kind of value first stands, in rows past the trainer's limit too
    is_eval: bool  # and the run compares it with the training sets
    rows: Callable[[Iterable[int]], Iterator[tuple[int, AnyRow]]]  # those, measured again, if they can be read twice
    scratch: str  # a folder that lasts as long as the run
    sampler: Sampler | None = None  # of the trainer's config, if there is one


class Conclusion(NamedTuple):
    file: NotedFile
    finding: DraftFinding
    row: int | None = None  # None: about the file as a whole
    # Flags a row's note and one of its findings: whether this finding stands in its place.
    replaces: Callable[[Any, DraftFinding], bool] | None = None
    as_text: tuple[tuple[str, str], ...] = ()  # its repair: files, each with a column whose numbers become strings


class Partly(NamedTuple):
    """What an observer gives for a row that it can't judge in full."""

    why: Unchecked
    note: Any = None


# Gives a note of the row, or None. It sees the rows of one shard, in order, each with its findings.
Observer = Callable[[Record, AnyRow, list[DraftFinding]], Any]


class DatasetCheck(NamedTuple):
    finish: Callable[[list[NotedFile]], Iterable[Conclusion]]  # once, with all files of the run
    observer: Callable[[Source, Context], Observer | None] | None = None  # called for each shard
    needs_kinds: bool = False  # see NotedFile.kinds
    in_order: bool = False  # it warns of each file's rows in their order, so that any number can wait on disk
    as_written: bool = False  # under `fix`, the observer gets each row after its repair
    takes_eval: bool = False  # it also gets the eval sets that are not among the inputs


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Each check is called for every subject of its sort."""

    name: str
    severity: Severity
    summary: str
    doc: str
    remedy: str
    failing: Example
    passing: Example
    repair: Repair | None = None

    structure: Callable[[Structure], Results] | None = None  # once for the rows that share it, unless it reads a text
    text: Callable[[ChatRow], Results] | None = None
    triggers: tuple[str, ...] = ("",)  # `text` is called for the conversations that hold any of these
    media: Callable[[Item, AnyRow], Results] | None = None
    failed_media: Callable[[Item, Failure, AnyRow], Results] | None = None
    length: Callable[[Truncation, AnyRow], Results] | None = None  # for a row that may not fit the limit
    chat: Callable[[ChatRow], Results] | None = None
    stored: Callable[[StoredRow], Results] | None = None
    pack: Callable[[PackedRow], Results] | None = None  # its members get the other checks, but for `length`
    dataset: DatasetCheck | None = None
    model: Callable[[Model], Iterable[DraftFinding]] | None = None
    setup: Callable[[Context], Iterable[DraftFinding]] | None = None  # about the settings, before any row is read

    is_advice: bool = False  # it is off until it is selected
    sets_aside: bool = False  # `fix --unsafe --quarantine` moves its rows out, though they have no error
    analyses: Analysis | None = None  # what it must know of a media file beyond the header
    chat_only: bool = False  # its media and length checks pass over stored rows
    skip: Callable[[Context], str | None] | None = None  # why it can't run on any row
    needs_trainer: bool = False  # only `dry-run` reports it
    needs_valid_model: bool = False  # would repeat a fault of the model's files on every row
    corrupts: bool = False  # training goes on through its errors
    stops_loading: bool = False  # its errors make loading the row raise, so the finding says what the trainer then does
