import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllint.dialects.media_refs import describe
from vllint.dialects.sample import Row
from vllint.dialects.turns import TURN_KEYS
from vllint.rules.base import Example, Problem, Rule
from vllint.rules.dataset.file_encoding import datasets_major
from vllint.rules.examples import chat_row
from vllint.sources import json_text
from vllint.trainers.base import Trainer
from vllint.wording import quoted

# `datasets` fixes a JSON Lines file's column types from this much of its start.
_INFERRED_FROM = 10 * 2**20
_MAX_ENTRIES = 4096
_JSON_START = re.compile(r'\s*([-\d\[{"]|true|false|null)')


class Sighting(NamedTuple):
    offset: int
    line: int
    kind: str  # "a string", "a list", ...
    empty: bool  # null, or a list with nothing to take a type from


@dataclass
class Schema:
    """Where each column was first seen with each type."""

    first: dict[tuple[str, str, bool], Sighting] = field(default_factory=dict)
    json_like: set[str] = field(default_factory=set)  # columns in which some string reads as JSON
    _shapes: set[Any] = field(default_factory=set)

    def see(self, row: Row, offset: int, line: int, thorough: bool) -> None:
        values = row.values()
        turns = row.get("messages") or row.get("conversations")
        contents = [turn.get("content") for turn in turns if type(turn) is dict] if type(turns) is list else []
        shape = (*row, *map(type, values), *map(bool, values), frozenset(map(type, contents)))
        if shape in self._shapes and not thorough:
            return
        if len(self._shapes) < _MAX_ENTRIES:
            self._shapes.add(shape)
        inner = f"{next((key for key in TURN_KEYS if key in row), '')}[].content"
        for name, value in [*row.items(), *((inner, content) for content in contents)]:
            self._note(name, Sighting(offset, line, describe(value), value is None or value == []))
            if thorough and type(value) is str and _JSON_START.match(value) and len(self.json_like) < _MAX_ENTRIES:
                self.json_like.update([] if json_text.parse(value.encode(errors="replace"))[1] else [name])

    def add(self, later: "Schema", lines_before: int) -> None:
        self.json_like |= later.json_like
        for (name, _, _), sighting in later.first.items():
            self._note(name, sighting._replace(line=sighting.line + lines_before))

    def _note(self, name: str, sighting: Sighting) -> None:
        if len(self.first) < _MAX_ENTRIES:
            self.first.setdefault((name, sighting.kind, sighting.empty), sighting)


def check_schema(schema: Schema, trainer: Trainer, read_in_pieces: bool) -> Iterator[Problem]:
    by_name: dict[str, list[Sighting]] = {}
    for (name, _, _), sighting in schema.first.items():
        by_name.setdefault(name, []).append(sighting)
    warning = not trainer.loads_with_datasets
    for name, sightings in by_name.items():
        typed = [sighting for sighting in sightings if sighting.kind != "null"]
        other = next((sighting for sighting in typed if sighting.kind != typed[0].kind), None)
        filled = next((sighting for sighting in sightings if not sighting.empty), None)
        if other is not None:
            # datasets 5 keeps mixed values as JSON, which harms only strings that read as JSON themselves.
            where = "in another of its turns" if other.line == typed[0].line else f"on line {other.line}"
            is_fatal = datasets_major(trainer) < 5 or name in schema.json_like
            yield Problem(
                f"{quoted(name, 60)} is {typed[0].kind} on line {typed[0].line} and {other.kind} {where}; "
                'datasets 4 fails on that, and datasets 5 turns a string such as "123" into a number',
                name,
                warning=warning or not (is_fatal or (read_in_pieces and other.offset > _INFERRED_FROM)),
            )
        elif read_in_pieces and filled is not None and filled.offset > _INFERRED_FROM:
            yield Problem(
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
)
