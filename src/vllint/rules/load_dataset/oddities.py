"""What Python's JSON parser takes and Arrow's does not, such as a key twice in one object."""

import json
import re
from contextlib import suppress
from operator import attrgetter
from typing import Any

import orjson

from vllint.data.containers.base import Record
from vllint.data.containers.json_text import occurrences
from vllint.measure.row import ChatRow
from vllint.rules.load_dataset.kinds import Fact, Kind

_RAW = attrgetter("raw")
_SURROGATE = re.compile("[\ud800-\udfff]")


def may_be_odd(records: list[Record], rows: list[Any]) -> bool:
    """Parsing drops a repeated key, and its colon with it. A shared structure knows its own colons."""
    lost, texts, rest = occurrences(b":", b"".join(map(_RAW, records))), list[str](), list[Any]()
    for record, row in zip(records, rows, strict=True):
        if record.is_strict and type(row) is ChatRow and row.value is record.value and row.structure.is_skeleton:
            lost -= row.structure.colons
            texts += row.values
            rest += row.others
        else:
            rest.append(record.value)
    lost -= sum([text.count(":") for text in texts if ":" in text])
    try:
        return lost != occurrences(b":", orjson.dumps(rest))
    except orjson.JSONEncodeError:  # on a surrogate
        return True


def oddities_of(record: Record) -> set[Fact]:
    facts: set[Fact] = set()

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            facts.update([((key,), Kind.REPEATED_KEY)] * (key in seen))
            seen[key] = value
        return seen

    def integer(digits: str) -> None:
        facts.update([((), Kind.HUGE)] * (len(digits) > 20 or not -(2**63) <= int(digits) < 2**64))

    def constant(_: str) -> None:
        facts.add(((), Kind.NOT_FINITE))

    with suppress(RecursionError, ValueError):
        row = json.loads(record.raw, object_pairs_hook=members, parse_int=integer, parse_constant=constant)
        if b"\\u" in record.raw and _SURROGATE.search(json.dumps(row, ensure_ascii=False)):
            facts.add(((), Kind.SURROGATE))
    return facts
