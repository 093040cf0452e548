"""From the names after --dataset to files: `#N`, folders and their splits, and custom_dataset_info."""

import json
import os
import re
from typing import Any

from vllint.trainers.config import ConfiguredDataset as Dataset
from vllint.trainers.config import Section, TrainConfig, located
from vllint.trainers.folder_splits import splits_of, take_split
from vllint.trainers.shell import as_written, unresolved_in
from vllint.trainers.swift.arguments import DATASET_OPTIONS
from vllint.trainers.swift.registry import registry
from vllint.wording import quoted

_NAME = re.compile(r"(?:[^:]*::)?(.*?)(?::([^#]*))?(?:#([^#]*))?", re.DOTALL)
_FILE_TYPES = ("json", "jsonl", "csv", "parquet", "arrow")
_LOOKS_LOCAL = re.compile(r"^[/~]|^\.\.?/|\.(jsonl?|ndjson|csv|tsv|txt|parquet|arrow|gz)\b|^[^/]*/[^/]*/|[ ,]")
_ENTRY_KEYS = {"dataset_path", "dataset_name", "columns", "messages", "tags", "help", "huge_dataset"}
_MESSAGE_KEYS = {"role_key", "content_key", "user_role", "assistant_role", "system_role"}
_LARGEST_INFO = 2**24


def read_datasets(section: Section, config: TrainConfig, folder: str) -> None:
    entries = [one for text in section.names("custom_dataset_info") for one in _registered(text, config, folder)]
    for key in DATASET_OPTIONS:
        for name in dict.fromkeys(section.values.get(key, ())):
            if part := unresolved_in(name):
                config.datasets.append(Dataset(as_written(name), None, f"vllint can't resolve {part}"))
            else:
                config.datasets.append(_dataset(name, key, entries, section, config, folder))


def _dataset(
    name: str, key: str, entries: list[Section], section: Section, config: TrainConfig, folder: str
) -> Dataset:
    def found(path: str) -> str:
        return located(os.path.join(folder, path), config.path)

    if not name.strip():
        return Dataset(name, None, "its name is empty").refuse(key, f"`{key}` has an empty name; is a variable unset?")
    parts = _NAME.fullmatch(name)
    assert parts is not None
    given, subsets, size = (name, None, None) if os.path.exists(found(name)) else parts.groups()
    if size is not None and not (size.strip().isdecimal() and len(size) < 18 and int(size)):
        message = f"in {quoted(name)}, # should be followed by a number of rows above 0"
        return Dataset(name, None, "its name can't be parsed").refuse(key, message)
    # It also takes an entry whose file has the same name, wherever that is.
    named = [one for one in entries if one.values.get("dataset_name") == given]
    own_name = os.path.basename(given.rstrip("/"))
    alike = [one for one in entries if os.path.basename(one.get("dataset_path", str) or "\0") == own_name]
    path = (named and named[-1].get("dataset_path", str)) or found(given.strip())
    options = _entry_options((named or alike)[-1], config) if named or alike else {}
    dataset = Dataset(name, path, values={"trainer_options": (*config.options, *options.items())})
    dataset.is_training, dataset.is_cache = "val" not in key, key.startswith("cached")
    dataset.sample_size, dataset.label = int(size) if size else None, os.path.abspath(path) if named else given.strip()
    # Otherwise any row may be drawn, or the last ones are held out.
    if not (dataset.is_training and (section.values.get("dataset_shuffle", True) or config.feed.held_out)):
        dataset.most_rows = dataset.sample_size
    if not os.path.exists(path):
        is_local = _LOOKS_LOCAL.search(path) or key.startswith("cached")
        if is_local and not section.has("external_plugins", "custom_register_path"):
            hint = "Part several datasets with spaces, and without quotes round them all." if "," in name else None
            dataset.refuse(key, f"there is no {quoted(path)}, and ms-swift finds no such dataset on the hub", hint)
        dataset.path, dataset.absent = None, f"there is no {path}" if is_local else "it is not a local file or folder"
    elif key.startswith("cached"):
        if not os.path.exists(os.path.join(path, "state.json")):
            dataset.refuse(key, f"{quoted(path)} is not one split as `swift export --to_cached_dataset` saves it")
    elif os.path.isdir(path) and not named:
        _take_folder(dataset, key, subsets)
    elif (suffix := os.path.splitext(path)[1][1:]) == "txt":
        dataset.absent = "vllint does not read plain text"
    elif suffix not in _FILE_TYPES:
        message = f"ms-swift goes by a file's suffix, and has no loader for that of {quoted(path)}"
        dataset.refuse(key, message, f"Give it one of {', '.join(_FILE_TYPES)}, unpacked and in lower case.")
    return dataset


def _take_folder(dataset: Dataset, key: str, subsets: str | None) -> None:
    top = str(dataset.path)
    if os.path.basename(top.rstrip("/")) in registry()["datasets"]:
        dataset.absent = "ms-swift has code of its own for a dataset of that name"
    elif subsets not in (None, "default", "all"):
        dataset.absent = "its subsets choose its files"
    else:
        take_split(dataset, splits_of(top), key, "train")


def _registered(text: str, config: TrainConfig, folder: str) -> list[Section]:
    """From a file, or from JSON given in its place."""
    path, base = located(os.path.join(folder, text), config.path), folder
    try:
        if os.path.isfile(path):
            with open(path, encoding="utf-8") as file:
                text, base = file.read(_LARGEST_INFO), os.path.dirname(path)
        entries = json.loads(text)
    except (OSError, ValueError, RecursionError):
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        config.refuse("custom_dataset_info", f"{quoted(path)} is no JSON file with a list of entries")
        return []
    for entry in entries:
        if isinstance(entry.get("dataset_path"), str):
            entry["dataset_path"] = os.path.normpath(os.path.join(base, entry["dataset_path"]))
    return [Section(entry, path) for entry in entries]


def _entry_options(entry: Section, config: TrainConfig) -> dict[str, Any]:
    columns, messages = entry.section("columns"), entry.section("messages")
    for place, known in (entry, _ENTRY_KEYS), (messages, _MESSAGE_KEYS):
        config.unmodelled += [f"{place.origin(key)} is not modelled" for key in place.values if key not in known]
    options: dict[str, Any] = {"entry_columns": tuple((key, columns.get(key, str)) for key in columns.values)}
    if entry.has("messages"):
        options["turns"] = tuple((key, messages.get(key, str)) for key in messages.values if key in _MESSAGE_KEYS)
    return options
