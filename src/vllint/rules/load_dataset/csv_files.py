"""CSV in `load_dataset`: pandas guesses the types of each chunk, and later ones are cast to those of the first."""

from collections.abc import Iterator

from vllint.rules.load_dataset import survey
from vllint.rules.load_dataset.base import DataFile, Loader, Problem
from vllint.rules.load_dataset.casting import Column, Schema, named, values_of
from vllint.rules.load_dataset.kinds import Kind

_NULLS = (Kind.BLANK, Kind.ABSENT)
_AS_TEXT = "Save the dataset as JSON Lines, where a string stays a string."


def problems(files: list[DataFile], loader: Loader) -> Iterator[Problem]:
    schema = None
    for source, _, notes in files:
        for chunk in survey.chunks(source, notes()):
            types = {}
            for path, column in chunk.columns.items():
                if loader.keeps_blank_cells:
                    column = _without_nulls(column)
                own = types[path] = _type_of(column)
                if own is Kind.INTEGER and (huge := column.get(Kind.HUGE)):
                    yield Problem(source, path, f"{named(path)} is {huge.kind.value} on line {huge.line}", _AS_TEXT)
                elif schema and (misfit := next(schema.misfits(source, path, _as_parsed(column, own)), None)):
                    yield misfit._replace(remedy=_AS_TEXT)
                elif (word := column.get(Kind.ABSENT)) and word.is_read:
                    cause = f"{named(path)} is {word.kind.value} on line {word.line}"
                    yield Problem(source, path, cause, _AS_TEXT, "reads it as null", "corrupts")
                elif not schema and own is not Kind.TEXT and any(one.is_read for one in values_of(column)):
                    cause = f"{named(path)} is always {'true or false' if own is Kind.BOOL else 'a number'}"
                    yield Problem(source, path, cause, _AS_TEXT, "does not read it as text", "corrupts")
                elif (
                    own is not Kind.TEXT and (cell := column.get(Kind.BOOL) or column.get(Kind.WHOLE)) and cell.is_read
                ):
                    cause = f"{named(path)} has no text in the chunk of line {cell.line}"
                    yield Problem(source, path, cause, _AS_TEXT, "spells its values another way", "corrupts")
            schema = schema or Schema(source, f"{survey.CSV_CHUNK_ROWS:,} rows", types)


def _without_nulls(column: Column) -> Column:
    return {
        Kind.TEXT if kind in _NULLS else kind: one._replace(kind=Kind.TEXT) if kind in _NULLS else one
        for kind, one in reversed(column.items())
    }


def _type_of(column: Column) -> Kind:
    kinds = {one.kind for one in values_of(column)} - {Kind.HUGE}
    if Kind.TEXT in kinds or (Kind.BOOL in kinds and len(kinds) > 1):
        return Kind.TEXT
    if Kind.BOOL in kinds:
        return Kind.BOOL
    return Kind.INTEGER if kinds == {Kind.INTEGER} and column.keys().isdisjoint(_NULLS) else Kind.FRACTION


def _as_parsed(column: Column, own: Kind) -> Column:
    """Among numbers, True is text."""
    if own is Kind.TEXT and Kind.TEXT not in column:
        return {Kind.TEXT: column[Kind.BOOL]._replace(kind=Kind.TEXT)}
    return column
