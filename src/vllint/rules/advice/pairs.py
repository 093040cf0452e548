"""What the rules that compare rows share: noting each row's keys, and a finding that names a second row."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

from vllint.core.findings import DraftFinding, Related
from vllint.core.messages import location
from vllint.data.containers.base import Source
from vllint.measure.row import AnyRow, Context
from vllint.rules.base import Conclusion, DatasetCheck, NotedFile, Observer, Partly
from vllint.rules.duplicates.content import Content, RowKey, reader_for
from vllint.rules.duplicates.ledger import Ledger
from vllint.rules.duplicates.matching import Member, groups

_ROW_BITS, _ROWS_AT_ONCE = 40, 20  # bits of a ledger's key, which is a file's number and then a row's


class Pair(NamedTuple):
    """A row with a finding, and the row that it is compared with."""

    member: Member
    other: Member
    message: str  # {} stands for the other row
    field: str | None = None
    other_field: str | None = None
    rank: int = 0  # of a row's pairs, the one with the lowest is reported


def comparing(
    keys_of: Callable[[list[Content], AnyRow, list[DraftFinding]], list[RowKey]],
    pairs_in: Callable[[Iterable[Member]], Iterable[Pair]],
) -> DatasetCheck:
    """A check that notes each row's keys, and reports the pairs in each group of equal keys."""

    def observer(_: Source, context: Context) -> Observer:
        read = reader_for(context)
        return lambda _, row, findings: noted(contents := read(row), keys_of(contents, row, findings))

    def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
        return in_order(files, chain.from_iterable(map(pairs_in, groups(files, across=False))))

    return DatasetCheck(finish, observer, in_order=True, as_written=True)


def noted(contents: list[Content], keys: list[RowKey]) -> list[RowKey] | Partly | None:
    """A row's note: its keys, and the reason if any of its media could not be compared."""
    for content in contents:
        if content.unchecked:
            return Partly(content.unchecked, keys or None)
    return keys or None


def in_order(files: list[NotedFile], pairs: Iterable[Pair]) -> Iterator[Conclusion]:
    """One finding for each row that has a pair, in the order of the files and their rows."""
    with Ledger(files[0].scratch, _ROWS_AT_ONCE) as ledger:
        for member, other, message, field, other_field, rank in pairs:
            record = rank, other.file, other.row, field or "", other_field or "", message, other.line
            ledger.add(member.file << _ROW_BITS | member.row, record)
        for place, group in groupby(ledger.ordered(), lambda pair: pair[0]):
            _, index, row, field, other_field, message, line = min(record for _, record in group)
            path = files[index].source.path
            name = location(path, row, line) if line is None else f"{location(path, row, line)} (row {row})"
            related = Related(path=path, row=row, line=line, field=other_field or None)
            finding = DraftFinding(message.format(name), field or None, related=(related,))
            yield Conclusion(files[place >> _ROW_BITS], finding, place & (2**_ROW_BITS - 1))
