"""Find what Python's JSON parser takes and Arrow's does not, such as a key twice in one object."""

import json
import re
from contextlib import suppress
from typing import Any

import orjson

from vllint.data.containers.base import Record
from vllint.data.containers.json_text import occurrences
from vllint.rules.load_dataset.kinds import Fact, Kind

_SURROGATE = re.compile("[\ud800-\udfff]")


def may_be_odd(records: list[Record]) -> bool:
    """A quick test for many rows. Parsing drops a repeated key, so writing them again gives fewer colons."""
    try:
        again = orjson.dumps([record.value for record in records])
    except orjson.JSONEncodeError:  # on a surrogate
        return True
    return occurrences(b":", again) != occurrences(b":", b"".join([record.raw for record in records]))


def oddities_of(record: Record) -> set[Fact]:
    facts: set[Fact] = set()

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if key in seen:
                facts.add(((key,), Kind.REPEATED_KEY))
            seen[key] = value
        return seen

    def integer(digits: str) -> None:
        if len(digits) > 20 or not -(2**63) <= int(digits) < 2**64:
            facts.add(((), Kind.HUGE))

    def constant(_: str) -> None:
        facts.add(((), Kind.NOT_FINITE))

    with suppress(RecursionError, ValueError):
        row = json.loads(record.raw, object_pairs_hook=members, parse_int=integer, parse_constant=constant)
        if b"\\u" in record.raw and _SURROGATE.search(json.dumps(row, ensure_ascii=False)):
            facts.add(((), Kind.SURROGATE))
    return facts
