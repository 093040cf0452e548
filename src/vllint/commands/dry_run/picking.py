"""Choose few rows that have all the traits between them. Where they can't, the rarest traits come first."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from vllint.commands.dry_run.traits import STRUCTURE, TOO_MANY, TRAITS
from vllint.engine.execution.file_result import FileResult
from vllint.engine.plan.inputs import Input

Place = tuple[int, int]  # a file's index, and a row of it
Need = tuple[str, str]  # a dataset, or "" for any; and a trait


class Picked(NamedTuple):
    rows: list[Place]
    left_out: list[str]  # traits that no picked row has, the first that was wanted first


class Pool(NamedTuple):
    """A file to pick from."""

    file: FileResult
    dataset: str  # the shards in a folder are one
    rows: int  # from its start, that the trainer loads

    @staticmethod
    def of(file: FileResult, found: Input) -> "Pool":
        own = os.path.dirname(file.source.path) or "." if found.was_found else file.source.path
        rows = file.tally.rows if file.most_rows is None else min(file.tally.rows, file.most_rows)
        return Pool(file, found.listed.name if found.listed else own, rows)


def pick(pools: list[Pool], most: int) -> Picked:
    if sum(pool.rows for pool in pools) <= most:
        return Picked([(index, row) for index, pool in enumerate(pools) for row in range(pool.rows)], [])
    counts, has = _candidates(pools)
    having: dict[Need, list[Place]] = defaultdict(list)
    for place, needs in has.items():
        for need in needs:
            having[need].append(place)

    def rank(need: Need) -> tuple[int, int, Need]:
        dataset, trait = need
        tier = 0 if trait == "its first row" else 1 if not dataset else 2 if trait.startswith(STRUCTURE) else 3
        return 4 if trait.startswith("the file ") else tier, counts[need], need

    wanted, chosen, covered = sorted(having, key=rank), list[Place](), set[Need]()
    for need in wanted:
        if need not in covered and len(chosen) < most:
            chosen.append(max(having[need], key=lambda place: len(has[place] - covered)))
            covered |= has[chosen[-1]]
    are_several = len({pool.dataset for pool in pools}) > 1
    missing = [need for need in wanted if need not in covered]
    left_out = [f"{trait} in {dataset}" if dataset and are_several else trait for dataset, trait in missing]
    left_out += [TOO_MANY] * bool(counts["", TOO_MANY])
    spread = _spread(pools, min(most - len(chosen), most // 4))
    return Picked(sorted({*chosen, *spread}), list(dict.fromkeys(left_out)))


def _candidates(pools: list[Pool]) -> tuple[Counter[Need], dict[Place, set[Need]]]:
    """How common each trait is, and some rows that have it. Which rows does not depend on how the files were split."""
    counts: Counter[Need] = Counter()
    has: dict[Place, set[Need]] = {}
    seen: set[Need] = set()
    best: dict[Need, tuple[float, Place, set[Need]]] = {}
    for index, (file, dataset, rows) in enumerate(pools):
        for trait, number in file.tally.traits.items():
            counts.update(dict.fromkeys(_needs(dataset, [trait]), number))
        if rows:  # the first row decides how a loader reads the rest
            firsts = {(dataset, "its first row"), (dataset, f"the file {file.source.path}")} - seen
            has[index, 0], seen = firsts, seen | firsts
        for row, _, note in file.entries(TRAITS):
            if row is None or row >= rows:
                continue
            needs = _needs(dataset, note.traits)
            if row == 0 or not needs <= seen:
                has.setdefault((index, row), set()).update(needs)
                seen |= needs
            for name, value in note.extremes.items():
                for need in _needs(dataset, [name]):
                    if need not in best or value > best[need][0]:
                        best[need] = value, (index, row), needs
    for need, (_, place, needs) in best.items():
        has.setdefault(place, set()).update({need}, needs)
        counts[need] = 1
    return counts, has


def _needs(dataset: str, traits: Iterable[str]) -> set[Need]:
    """A whole structure is wanted from each dataset. Any other trait is wanted once, and then from each."""
    return {(where, trait) for trait in traits for where in (dataset, *[""] * (not trait.startswith(STRUCTURE)))}


def _spread(pools: list[Pool], number: int) -> Iterable[Place]:
    """Evenly over all rows, for what no trait shows."""
    total, first = sum(pool.rows for pool in pools), 0
    wanted = [(2 * step + 1) * total // (2 * number) for step in range(number)]
    for index, pool in enumerate(pools):
        yield from ((index, row - first) for row in wanted if first <= row < first + pool.rows)
        first += pool.rows
