"""What the rules that name a second row share."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from vllint.core.findings import DraftFinding, Related
from vllint.core.messages import location
from vllint.data.containers.base import Record, Source
from vllint.measure.row import AnyRow, Context
from vllint.rules.base import Conclusion, NotedFile, Observer, Partly
from vllint.rules.duplicates.content import Content, reader_for
from vllint.rules.duplicates.keys import Member, RowKey
from vllint.rules.duplicates.ledger import Ledger

Entries = Callable[[list[Content], AnyRow, list[DraftFinding]], list[RowKey]]
# A row, the other one, a message in which {} stands for that, and the field in each. For one row, the least rank wins.
Pair = tuple[int, Member, Member, str, str | None, str | None]
_ROW_BITS, _ROWS_AT_ONCE = 40, 20  # of a key, which is a file and a row


def observing(entries_of: Entries) -> Callable[[Source, Context], Observer]:
    def start(_: Source, context: Context) -> Observer:
        read = reader_for(context)

        def observe(_: Record, row: AnyRow, findings: list[DraftFinding]) -> list[RowKey] | Partly | None:
            contents = read(row)
            return noted(contents, entries_of(contents, row, findings))

        return observe

    return start


def noted(contents: list[Content], entries: list[RowKey]) -> list[RowKey] | Partly | None:
    for content in contents:
        if content.unchecked:
            return Partly(content.unchecked, entries or None)
    return entries or None


def in_order(files: list[NotedFile], pairs: Iterable[Pair]) -> Iterator[Conclusion]:
    """One finding for each row."""
    with Ledger(files[0].scratch, _ROWS_AT_ONCE) as ledger:
        for rank, member, other, message, field, other_field in pairs:
            entry = rank, other.file, other.row, field or "", other_field or "", message, other.line
            ledger.add(member.file << _ROW_BITS | member.row, entry)
        for place, group in groupby(ledger.ordered(), lambda pair: pair[0]):
            _, index, row, field, other_field, message, line = min(entry for _, entry in group)
            path = files[index].source.path
            name = location(path, row, line) if line is None else f"{location(path, row, line)} (row {row})"
            related = Related(path=path, row=row, line=line, field=other_field or None)
            finding = DraftFinding(message.format(name), field or None, related=(related,))
            yield Conclusion(files[place >> _ROW_BITS], finding, place & (2**_ROW_BITS - 1))
