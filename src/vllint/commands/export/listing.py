"""The scanned files as the trainer's datasets: which it trains on, in its own order, and with repeats."""

import os
from itertools import groupby
from typing import Any, NamedTuple

from vllint.core.messages import quoted
from vllint.engine.plan import Plan
from vllint.measure.trainer.config import CACHE, ConfiguredDataset
from vllint.measure.trainer.registry import trainer_class
from vllint.measure.trainer.sampler import TRAIN, Sampler


class Dataset(NamedTuple):
    """One dataset of a listing."""

    name: str
    is_training: bool
    files: list[int]  # places among the plan's inputs
    entry: ConfiguredDataset | None = None


class Listing(NamedTuple):
    """The datasets that the trainer would load, and its sampler."""

    sampler: Sampler
    datasets: list[Dataset]
    gaps: list[str]  # what the trainer would load, and this command did not read


def listing_of(plan: Plan) -> Listing:
    sampler = plan.config.sampler if plan.config else trainer_class(plan.settings.trainer).sampler
    listing = Listing(sampler, [], [])
    entries = plan.train.datasets if plan.train else []
    places = {os.path.realpath(one.source.path): place for place, one in enumerate(plan.inputs)}
    for entry, is_training in _in_order(entries, sampler):
        _add_entry(listing, entry, is_training, plan, places)
    configured = set(map(id, entries))
    others = (pair for pair in enumerate(plan.inputs) if id(pair[1].listed) not in configured)
    for name, group in groupby(others, lambda pair: pair[1].dataset or pair[1].source.path):
        files = [place for place, one in group for _ in range(one.listed.repeats if one.listed else 1)]
        _add_files(listing, Dataset(name, True, files), plan)
    return listing


def _in_order(entries: list[ConfiguredDataset], sampler: Sampler) -> list[tuple[ConfiguredDataset, bool]]:
    if sampler.listed is None:
        return [(entry, entry.is_training) for entry in entries]
    by_name = {entry.name: entry for entry in entries}
    by_use = {(entry.name, entry.is_training): entry for entry in entries}
    named = [(by_use.get(use) or by_name[use[0]], use[1]) for use in sampler.listed if use[0] in by_name]
    known = {name for name, _ in sampler.listed}
    return named + [(entry, entry.is_training) for entry in entries if entry.name not in known]


def _add_entry(
    listing: Listing, entry: ConfiguredDataset, is_training: bool, plan: Plan, places: dict[str, int]
) -> None:
    """Add a config's dataset. A file that two entries name is read once, so it is found by its path."""
    paths = [path for path in entry.files or filter(None, [entry.path]) if path not in entry.idle_files]
    if entry.files and trainer_class(plan.settings.trainer).loader_class.lists_unsorted:
        listed = {name: order for order, name in enumerate(os.listdir(entry.path))}
        paths.sort(key=lambda path: listed.get(os.path.basename(path), 0))
    files = [places[real] for real in map(os.path.realpath, paths) if real in places]
    is_whole = len(files) == len(paths)
    if not files and (files := [place for place, one in enumerate(plan.inputs) if one.listed is entry]):
        is_whole = True
    name = quoted(entry.name, 60)
    if not files or not is_whole:
        listing.gaps.append(f"the dataset {name} was not read" + (f": {entry.absent}" if entry.absent else " whole"))
    elif any(_reading(plan.inputs[place].listed, plan) != _reading(entry, plan) for place in files):
        listing.gaps.append(f"the dataset {name} reads another one's file in its own way, which was not followed")
    evaluated = {places.get(os.path.realpath(path)) for path in entry.eval_files}
    for trains in (True, False):
        if chosen := [place for place in files if (place not in evaluated) == trains]:
            _add_files(listing, Dataset(entry.name, is_training and trains, chosen, entry), plan)


def _add_files(listing: Listing, dataset: Dataset, plan: Plan) -> None:
    """Add a dataset. If it is a saved DatasetDict, only its split `train` is trained on."""
    splits = {place for place in dataset.files if getattr(plan.inputs[place].source, "is_split", False)}
    aside = {place for place in splits if os.path.basename(plan.inputs[place].source.path) != TRAIN}
    aside = aside if aside != splits or dataset.name == CACHE else set()
    if trained := [place for place in dataset.files if place not in aside]:
        listing.datasets.append(dataset._replace(files=trained))
    if aside:
        listing.datasets.append(dataset._replace(is_training=False, files=sorted(aside)))


def _reading(entry: ConfiguredDataset | None, plan: Plan) -> dict[str, Any]:
    """The settings under which an entry reads its files."""
    assert plan.train is not None
    values = entry.values if entry else {}
    options = trainer_class(plan.train.trainer).options_class.of(values.get("trainer_options", ()))
    return values | {"trainer_options": options}
