"""The type that a chunk's values give a column, and whether a later chunk's values can be cast to it."""

from collections.abc import Iterable, Iterator

from vllint.core.messages import location, quoted
from vllint.data.containers.base import Source
from vllint.rules.load_dataset.base import Problem
from vllint.rules.load_dataset.kinds import Kind, Path, shown
from vllint.rules.load_dataset.survey import FindingInContext

Column = dict[Kind, FindingInContext]

NUMBERS = frozenset((Kind.INTEGER, Kind.WHOLE, Kind.FRACTION, Kind.UNSIGNED))
READ_AS_JSON = frozenset((Kind.DIGITS, Kind.DECIMAL, Kind.TRUTH, Kind.JSON))
STRINGS = READ_AS_JSON | {Kind.TEXT, Kind.DATE}
# A type is named by its widest kind. KEY is Arrow's null type.
_CASTS: dict[Kind, Iterable[Kind]] = {
    Kind.KEY: (),
    Kind.OBJECT: (Kind.OBJECT,),
    Kind.LIST: (Kind.LIST,),
    Kind.TEXT: (*STRINGS, *NUMBERS, Kind.BOOL, Kind.HUGE),
    Kind.DATE: (Kind.DATE, Kind.INTEGER),
    Kind.INTEGER: (Kind.INTEGER, Kind.WHOLE, Kind.BOOL, Kind.DIGITS, Kind.DATE),
    Kind.FRACTION: (*NUMBERS, Kind.BOOL, Kind.DIGITS, Kind.DECIMAL, Kind.HUGE),
    Kind.BOOL: (*NUMBERS, Kind.BOOL, Kind.TRUTH),
}
_PLURALS = {
    Kind.KEY: "no values",
    Kind.OBJECT: "objects",
    Kind.LIST: "lists",
    Kind.TEXT: "strings",
    Kind.DATE: "dates",
    Kind.INTEGER: "whole numbers",
    Kind.FRACTION: "numbers",
    Kind.BOOL: "true and false",
}
ONE_TYPE = "Give the column one type in every row."
_FILL_FIRST = "Start the dataset with a row that has a value for every key, or pass features= to load_dataset."


def named(path: Path) -> str:
    return quoted(shown(path), 60)


def values_of(column: Column) -> list[FindingInContext]:
    return [one for one in column.values() if one.kind not in (Kind.KEY, Kind.BLANK, Kind.ABSENT)]


def json_type(kind: Kind) -> str:
    return "a string" if kind in STRINGS else "a number" if kind in NUMBERS else kind.value


def type_of(column: Column) -> Kind:
    """Of a column whose values have one JSON type."""
    kinds = {one.kind for one in values_of(column)}
    if len(kinds) == 1 and kinds <= _CASTS.keys():
        return kinds.pop()
    return Kind.TEXT if kinds & STRINGS else Kind.FRACTION if kinds else Kind.KEY


class Schema:
    """The types of a dataset's first chunk."""

    def __init__(self, source: Source, extent: str, types: dict[Path, Kind]) -> None:
        self.types, self._source, self._extent = types, source, extent

    def type_at(self, path: Path) -> Kind | None:
        """The items of lists that were all empty have the null type."""
        return self.types.get(path, Kind.KEY if path[-1] == 0 else None)

    def misfits(self, source: Source, path: Path, column: Column) -> Iterator[Problem]:
        wanted, values = self.type_at(path), values_of(column)
        if wanted is None:
            line = min(one.line for one in column.values())
            cause = f"{named(path)} is a new key on line {line}: it is not in {self._origin(source)}"
            yield Problem(source, path, cause, _FILL_FIRST)
        elif odd := next((one for one in values if one.kind not in _CASTS[wanted]), None):
            remedy = _FILL_FIRST if wanted is Kind.KEY else ONE_TYPE
            yield Problem(source, path, self.difference(source, path, odd), remedy)

    def difference(self, source: Source, path: Path, odd: FindingInContext) -> str:
        has = _PLURALS[self.type_at(path) or Kind.KEY]
        return f"{named(path)} is {odd.kind.value} on line {odd.line}, but holds {has} in {self._origin(source)}"

    def _origin(self, source: Source) -> str:
        other = location(self._source.path, None, None)
        start = f"the first {self._extent}" if source is self._source else f"the start of {other}"
        return f"{start}, from which the types are taken"
