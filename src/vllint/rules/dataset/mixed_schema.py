import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

from vllint.dialects.media_refs import describe
from vllint.dialects.sample import Row
from vllint.dialects.turns import TURN_KEYS
from vllint.findings import DraftFinding
from vllint.measure.row import AnyRow, ChatRow, Context
from vllint.measure.structure import Structure
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.dataset.file_encoding import datasets_major
from vllint.rules.examples import chat_row
from vllint.sources import json_text
from vllint.sources.base import Record, Source
from vllint.trainers.base import Trainer
from vllint.wording import quoted

# `datasets` fixes a JSON Lines file's column types from this much of its start.
_INFERRED_FROM = 10 * 2**20
_MAX_ENTRIES = 4096
_JSON_START = re.compile(r'\s*+([\[{"]|true|false|null|-Inf|-?\d[-+\d.eE]*+\s*+\Z)')


class Sighting(NamedTuple):
    offset: int
    line: int
    kind: str  # "a string", "a list", ...
    empty: bool  # null, or a list with nothing to take a type from


class _Strings(NamedTuple):
    keys: list[str]
    in_turns: bool

    def may_hold_json(self, row: Row) -> bool:
        return self.in_turns or any(map(_JSON_START.match, map(row.__getitem__, self.keys)))


class _Observer:
    """Notes each column's first value of each type, and the columns in which some string reads as JSON."""

    def __init__(self, trainer: Trainer) -> None:
        self._looks_for_json = trainer.loads_with_datasets and datasets_major(trainer) >= 5
        self._shapes: set[Any] = set()
        self._strings: dict[Structure | None, _Strings] = {}
        self._json_like: set[str] = set()

    def __call__(self, record: Record, measured: AnyRow | None = None, _findings: object = ()) -> Any:
        row = record.value
        # Rows of one structure have the same types, so only their strings are left to look at.
        structure = measured.structure if isinstance(measured, ChatRow) and measured.value is row else None
        known = self._strings.get(structure)
        if known and not (self._looks_for_json and known.may_hold_json(row)):
            return None
        values = row.values()
        turns = row.get("messages") or row.get("conversations")
        contents = [turn.get("content") for turn in turns if type(turn) is dict] if type(turns) is list else []
        if structure and structure.is_hollow and not known and len(self._strings) < _MAX_ENTRIES:
            keys = [key for key, value in row.items() if type(value) is str]
            self._strings[structure] = _Strings(keys, str in map(type, contents))
        shape = (*row, *map(type, values), *map(bool, values), frozenset(map(type, contents)))
        types = []
        if shape not in self._shapes:
            self._shapes.update([shape] * (len(self._shapes) < _MAX_ENTRIES))
            types = [(name, describe(value), value is None or value == []) for name, value in _columns(row, contents)]
        json_like = self._new_json_like(row, contents) if self._looks_for_json else ()
        return (record.start, types, json_like) if types or json_like else None

    def _new_json_like(self, row: Row, contents: list[Any]) -> list[str]:
        if not [value for value in (*row.values(), *contents) if type(value) is str and _JSON_START.match(value)]:
            return []
        new = [
            name
            for name, value in _columns(row, contents)
            if name not in self._json_like and type(value) is str and _JSON_START.match(value)
            if json_text.parse(value.encode(errors="replace"))[1] is None
        ]
        self._json_like.update(new)
        self._looks_for_json = len(self._json_like) < _MAX_ENTRIES
        return new


def _columns(row: Row, contents: list[Any]) -> list[tuple[str, Any]]:
    inner = f"{next((key for key in TURN_KEYS if key in row), '')}[].content"
    return [*row.items(), *zip(repeat(inner), contents)]


def observer(source: Source, context: Context) -> _Observer | None:
    return _Observer(context.trainer) if source.is_json else None


def finish(files: list[NotedFile]) -> list[Conclusion]:
    return [Conclusion(file, finding) for file in files for finding in _findings(file)]


def _findings(file: NotedFile) -> Iterator[DraftFinding]:
    trainer, read_in_pieces = file.context.trainer, file.source.is_json_lines
    first: dict[tuple[str, str, bool], Sighting] = {}
    json_like: set[str] = set()
    for _, line, (offset, types, names) in file.notes():
        json_like.update(names)
        for name, kind, empty in types:
            if len(first) < _MAX_ENTRIES:
                first.setdefault((name, kind, empty), Sighting(offset, line or 0, kind, empty))
    by_name: dict[str, list[Sighting]] = {}
    for (name, _, _), sighting in first.items():
        by_name.setdefault(name, []).append(sighting)
    warning = not trainer.loads_with_datasets
    for name, sightings in by_name.items():
        typed = [sighting for sighting in sightings if sighting.kind != "null"]
        other = next((sighting for sighting in typed if sighting.kind != typed[0].kind), None)
        filled = next((sighting for sighting in sightings if not sighting.empty), None)
        if other is not None:
            # datasets 5 keeps mixed values as JSON, which harms only strings that read as JSON themselves.
            where = "in another of its turns" if other.line == typed[0].line else f"on line {other.line}"
            is_fatal = datasets_major(trainer) < 5 or name in json_like
            yield DraftFinding(
                f"{quoted(name, 60)} is {typed[0].kind} on line {typed[0].line} and {other.kind} {where}; "
                'datasets 4 fails on that, and datasets 5 turns a string such as "123" into a number',
                name,
                warning=warning or not (is_fatal or (read_in_pieces and other.offset > _INFERRED_FROM)),
            )
        elif read_in_pieces and filled is not None and filled.offset > _INFERRED_FROM:
            yield DraftFinding(
                f"{quoted(name, 60)} first has a value on line {filled.line}, past the 10 MB from which "
                "datasets.load_dataset takes its column types, so it fails there",
                name,
                remedy="Move a row that fills every column to the top, or pass features= to load_dataset.",
                warning=warning,
            )


RULE = Rule(
    name="mixed-schema",
    severity="error",
    summary="A column's type differs between rows, so that datasets fails or changes values",
    doc="""
    Top-level columns and the turns' `content` are compared. It is a warning under the `hf` trainer,
    which assumes no particular data loader.
    """,
    remedy="Give the column one type in every row.",
    failing=Example((chat_row(id=1), chat_row(id="2b"))),
    passing=Example((chat_row(id="1"), chat_row(id="2b"))),
    dataset=DatasetCheck(finish, observer, unloaded=observer),
)
