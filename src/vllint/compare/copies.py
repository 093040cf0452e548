"""Pictures that are resized or re-encoded copies of each other.

Perceptual hashes that are near gather the pictures into crowds. A crowd may be ten thousand forms of one layout, so
each picture is held only against its nearest few, and the pixels have the last word.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, groupby
from typing import Any, NamedTuple

from vllint.compare.ledger import Ledger
from vllint.compare.matching import MASK, Entry, Noted
from vllint.measure import media_of
from vllint.measure.pack import members_of
from vllint.measure.row import ChatRow
from vllint.media import pixels
from vllint.media.study import Origin, digest

Entries = Callable[[], Iterator[tuple[int, int, int | None, Entry]]]
Node = tuple[int, int]  # a scope and a hash

_MOST_BITS, _BLOCKS, _NEIGHBOURS = 6, 6, 3
# Hashes that differ in up to 4 bits agree on some two of six blocks; of those that differ in 6, most do.
_BLOCK_MASKS = [sum(1 << bit for bit in range(block, 64, _BLOCKS)) for block in range(_BLOCKS)]
_MASKS = [first | second for first, second in combinations(_BLOCK_MASKS, 2)]


class Picture(NamedTuple):
    origin: Origin
    file: int
    row: int


def scope_of(text: int, place: int) -> int:
    """Two pictures need comparing only if they have the same place beside the same text."""
    return hash((text, place)) & MASK


def find_copies(files: Sequence[Noted], entries: Entries) -> dict[tuple[int, Origin], int]:
    """By scope and origin: a digest that a picture shares with its copies. One that is in no crowd is left out."""
    from vllint.compare.likeness import sort_out

    scratch, copies = files[0].scratch, {}
    roots = _crowds(scratch, entries)
    with Ledger(scratch) as ledger, tempfile.TemporaryDirectory(dir=scratch) as folder:
        for index, row, _, (text, marks, tag, _) in entries():
            for place, (_, origin, look) in enumerate(marks):
                if look is not None:
                    node = scope_of(text, place), look
                    key, entry = hash(roots.get(node, node)) & MASK, (node[0], origin, index, row)
                    ledger.add(key, entry, tag, hash(origin) & MASK)
        del roots
        _save_embedded(files, (picture for _, crowd in _each_crowd(ledger) for picture in crowd), folder)
        for scope, crowd in _each_crowd(ledger):
            paths = [one.origin if isinstance(one.origin, str) else _saved(folder, one.origin) for one in crowd]
            for picture, first in zip(crowd, sort_out(paths, folder), strict=True):
                copies[scope, picture.origin] = first
    return copies


def _crowds(scratch: str, entries: Entries) -> dict[Node, Node]:
    """For each hash that is near another: the least of its crowd."""
    parents: dict[Node, Node] = {}

    def root(node: Node) -> Node:
        while (parent := parents.get(node, node)) != node:
            parents[node] = parents.get(parent, parent)
            node = parent
        return node

    with Ledger(scratch) as ledger:
        for _, _, _, (text, marks, _, _) in entries():
            for place, (_, _, look) in enumerate(marks):
                if look is not None:
                    ledger.add(scope_of(text, place), None, look)
        for scope, look, other in ledger.query(*_near_pairs()):
            first, second = sorted((root((scope, look)), root((scope, other))))
            if first != second:
                parents[second] = first
    return {node: root(node) for node in parents}


def _near_pairs() -> Iterator[str]:
    """Within a bucket a hash meets only the few before it, so that a crowd costs no more than its size."""
    yield """CREATE TABLE looks AS SELECT key, tag FROM (SELECT DISTINCT key, tag FROM keys)
        QUALIFY count(*) OVER (PARTITION BY key) > 1"""
    yield "CREATE TABLE pairs (key UBIGINT, tag UBIGINT, other UBIGINT)"
    before = ", ".join(f"lag(tag, {step + 1}) OVER bucket" for step in range(_NEIGHBOURS))
    for mask in _MASKS:
        yield f"""INSERT INTO pairs FROM (SELECT key, tag, unnest(others) AS other FROM (
            SELECT key, tag, [{before}] AS others FROM looks
            WINDOW bucket AS (PARTITION BY key, tag & {mask}::UBIGINT ORDER BY tag)
        )) WHERE bit_count(xor(tag, other)) <= {_MOST_BITS}"""
    yield "SELECT DISTINCT * FROM pairs"


def _each_crowd(ledger: Ledger) -> Iterator[tuple[int, list[Picture]]]:
    mixed = ((key, entry) for key, is_mixed, entry in ledger.grouped() if is_mixed)
    for (_, scope), group in groupby(mixed, lambda pair: (pair[0], pair[1][0])):
        pictures: dict[Origin, Picture] = {}
        for _, (_, origin, index, row) in group:
            pictures.setdefault(origin, Picture(origin, index, row))
        yield scope, list(pictures.values())


def _saved(folder: str, origin: int) -> str:
    return os.path.join(folder, f"{origin:x}")


def _save_embedded(files: Sequence[Noted], pictures: Iterator[Picture], folder: str) -> None:
    """Pictures that have no file are taken from their rows again, in one pass over each dataset."""
    rows, wanted = defaultdict(set), set()
    for origin, index, row in pictures:
        if isinstance(origin, int) and origin not in wanted:
            wanted.add(origin)
            rows[index].add(row)
    for index, numbers in rows.items():
        library = files[index].context.media
        for _, measured in files[index].rows(numbers):
            for member in members_of(measured):
                for value in _values(member):
                    data = pixels.as_file(value) if hasattr(value, "getexif") else library.content(value)
                    if isinstance(data, bytes) and (origin := digest(data)) in wanted:
                        with open(_saved(folder, origin), "wb") as file:
                            file.write(data)


def _values(row: Any) -> Iterator[Any]:
    written = row.own.written if isinstance(row, ChatRow) else None
    refs = [*written.refs, *(written.rejected.refs if written.rejected else ())] if written else media_of(row.sample)
    for ref in refs:
        yield from ref.value if isinstance(ref.value, list) else [ref.value]
