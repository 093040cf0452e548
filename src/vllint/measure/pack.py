"""Measures a pack's rows one by one. Its sequence is theirs, joined, and no length limit cuts it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vllint.core.findings import DraftFinding
from vllint.data.dialects.packs import Pack, in_member
from vllint.data.dialects.sample import StoredSample, Text
from vllint.measure.row import AnyRow, ChatRow
from vllint.measure.structure import Structure
from vllint.measure.trainer.conversation import Reading


@dataclass(slots=True)
class PackedRow(ChatRow):
    """A measured pack. It has all its members' items and texts, but only the first member's structure."""

    members: list[ChatRow] = field(default_factory=list)

    @property
    def texts(self) -> list[Text]:
        return [text for member in self.members for text in member.texts]

    @property
    def own(self) -> Structure:
        return self.members[0].own


def packed(pack: Pack, rows: list[ChatRow | StoredSample | DraftFinding]) -> PackedRow | DraftFinding:
    """Join a pack's rows, or give the finding of the first that is no conversation."""
    members = []
    for index, row in enumerate(rows):
        if isinstance(row, StoredSample):
            row = DraftFinding("a pack holds conversations, not tokens or plain text", row.key, effect="raises")
        if isinstance(row, DraftFinding):
            return row._replace(field=in_member(index, row.field))
        members.append(row)
    first = members[0]
    items = [item for member in members for item in member.items]
    reading = Reading(first.reading.sample, stop=next((one.reading.stop for one in members if one.reading.stop), None))
    text = "\0".join([member.text for member in members])
    value: Any = pack
    return PackedRow(
        value, first.structure, first.values, first.context, items, reading, text, None, False, members=members
    )


def members_of(row: AnyRow) -> Sequence[AnyRow]:
    """The rows of a pack, or else just the row."""
    return row.members if isinstance(row, PackedRow) else (row,)
