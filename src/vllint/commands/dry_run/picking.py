"""Choose few rows that have all the traits between them. Where they can't, the rarest traits come first."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from vllint.commands.dry_run.traits import STRUCTURE, TOO_MANY, TRAITS
from vllint.runner.file_result import FileResult

Place = tuple[int, int]  # a file's index, and a row of it
Need = tuple[str, str]  # a dataset, or "" for any; and a trait


class Picked(NamedTuple):
    rows: list[Place]
    left_out: list[str]  # traits that no picked row has, the first that was wanted first


def dataset_of(file: FileResult, name: str | None, was_found: bool) -> str:
    """The shards in a folder are one dataset."""
    return name or (os.path.dirname(file.source.path) or "." if was_found else file.source.path)


def pick(files: list[FileResult], datasets: list[str], most: int) -> Picked:
    if sum(file.tally.rows for file in files) <= most:
        return Picked([(index, row) for index, file in enumerate(files) for row in range(file.tally.rows)], [])
    counts, has = _candidates(files, datasets)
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
    missing = [need for need in wanted if need not in covered]
    left_out = [f"{trait} in {dataset}" if dataset and len(set(datasets)) > 1 else trait for dataset, trait in missing]
    left_out += [TOO_MANY] * bool(counts["", TOO_MANY])
    spread = _spread(files, min(most - len(chosen), most // 4))
    return Picked(sorted({*chosen, *spread}), list(dict.fromkeys(left_out)))


def _candidates(files: list[FileResult], datasets: list[str]) -> tuple[Counter[Need], dict[Place, set[Need]]]:
    """How common each trait is, and some rows that have it. Which rows does not depend on how the files were split."""
    counts: Counter[Need] = Counter()
    has: dict[Place, set[Need]] = {}
    seen: set[Need] = set()
    best: dict[Need, tuple[float, Place, set[Need]]] = {}
    for index, (file, dataset) in enumerate(zip(files, datasets, strict=True)):
        for trait, number in file.tally.traits.items():
            counts.update(dict.fromkeys(_needs(dataset, [trait]), number))
        if file.tally.rows:  # the first row decides how a loader reads the rest
            firsts = {(dataset, "its first row"), (dataset, f"the file {file.source.path}")} - seen
            has[index, 0], seen = firsts, seen | firsts
        for row, _, note in file.entries(TRAITS):
            needs = _needs(dataset, note.traits)
            if row is not None and (row == 0 or not needs <= seen):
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


def _spread(files: list[FileResult], number: int) -> Iterable[Place]:
    """Evenly over all rows, for what no trait shows."""
    total, first = sum(file.tally.rows for file in files), 0
    wanted = [(2 * step + 1) * total // (2 * number) for step in range(number)]
    for index, file in enumerate(files):
        yield from ((index, row - first) for row in wanted if first <= row < first + file.tally.rows)
        first += file.tally.rows
