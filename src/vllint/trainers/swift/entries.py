"""From the names after --dataset to files: `#N`, folders and their splits, and custom_dataset_info."""

import json
import os
import re
from collections import Counter
from typing import Any

from vllint.trainers.config import ConfiguredDataset, Section, TrainConfig, located
from vllint.trainers.shell import as_written, unresolved_in
from vllint.trainers.swift.arguments import DATASET_OPTIONS
from vllint.trainers.swift.registry import registry
from vllint.wording import quoted

_NAME = re.compile(r"(?:[^:]*::)?(.*?)(?::([^#]*))?(?:#([^#]*))?", re.DOTALL)
_FILE_TYPES = ("json", "jsonl", "csv", "parquet", "arrow")
_LOOKS_LOCAL = re.compile(r"^[/~]|^\.\.?/|\.(jsonl?|ndjson|csv|tsv|txt|parquet|arrow|gz)\b|^[^/]*/[^/]*/|[ ,]")
_IN_FOLDERS = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet|arrow|tar)(?=(\.\w+)?$)", re.IGNORECASE)
_NOT_DATA = ("README.md", "config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_SPLIT_WORDS = "train|training", "validation|valid|dev|val|test|testing|eval|evaluation"
_ENTRY_KEYS = {"dataset_path", "dataset_name", "columns", "messages", "tags", "help", "huge_dataset"}
_MESSAGE_KEYS = {"role_key", "content_key", "user_role", "assistant_role", "system_role"}
_LARGEST_INFO = 2**24


def read_datasets(section: Section, config: TrainConfig, folder: str) -> None:
    entries = [one for text in section.names("custom_dataset_info") for one in _registered(text, config, folder)]
    for key in DATASET_OPTIONS:
        for name in dict.fromkeys(section.values.get(key, ())):
            if part := unresolved_in(name):
                config.datasets.append(ConfiguredDataset(as_written(name), None, f"vllint can't resolve {part}"))
            else:
                _add(name, key, entries, section, config, folder)


def _add(name: str, key: str, entries: list[Section], section: Section, config: TrainConfig, folder: str) -> None:
    def found(path: str) -> str:
        return located(os.path.join(folder, path), config.path)

    parts = _NAME.fullmatch(name)
    assert parts is not None
    given, subsets, size = (name, None, None) if os.path.exists(found(name)) else parts.groups()
    if size is not None and not (size.strip().isdecimal() and len(size) < 18 and int(size)):
        return config.refuse(key, f"in {quoted(name)}, # should be followed by a number of rows above 0")
    # It also takes an entry whose file has the same name, wherever that is.
    named = [one for one in entries if one.values.get("dataset_name") == given]
    own_name = os.path.basename(given.rstrip("/"))
    entry = (named or [one for one in entries if os.path.basename(one.get("dataset_path", str) or "\0") == own_name])[-1:]
    path = (named and named[-1].get("dataset_path", str)) or found(given.strip())
    options: dict[str, Any] = {"listed_as": key} | (_entry_options(entry[0], config) if entry else {})
    dataset = ConfiguredDataset(name, path)
    if size and (section.values.get("dataset_shuffle", True) if "val" not in key else False):
        options["draws"] = int(size)
    elif size:
        dataset.most_rows = int(size)
        options |= {"draws": int(size)} if key == "val_dataset" else {}
    dataset.values["trainer_options"] = (*config.options, *options.items())
    if not os.path.exists(path):
        is_local = _LOOKS_LOCAL.search(path) or key.startswith("cached") or not given.strip()
        if is_local and not section.has("external_plugins", "custom_register_path"):
            hint = "Part several datasets with spaces, and without quotes round them all." if "," in name else None
            config.refuse(key, f"there is no {quoted(path)}, and ms-swift finds no such dataset on the hub", hint)
        dataset.absent = f"there is no {path}" if is_local else "it is not a local file or folder"
    elif key.startswith("cached"):
        if not os.path.exists(os.path.join(path, "state.json")):
            config.refuse(key, f"{quoted(path)} is not one split as `swift export --to_cached_dataset` saves it")
    elif os.path.isdir(path) and not named:
        return _add_folder(dataset, key, subsets, config)
    elif (suffix := os.path.splitext(path)[1][1:]) == "txt":
        dataset.absent = "vllint does not read plain text"
    elif suffix not in _FILE_TYPES:
        message = f"ms-swift goes by a file's suffix, and has no loader for that of {quoted(path)}"
        config.refuse(key, message, f"Give it one of {', '.join(_FILE_TYPES)}, unpacked and in lower case.")
    config.datasets.append(dataset)


def _add_folder(dataset: ConfiguredDataset, key: str, subsets: str | None, config: TrainConfig) -> None:
    """`load_dataset` takes its train split, and of that the commonest kind of file."""
    top = str(dataset.path)
    files = []
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
        files += [os.path.join(folder, name) for name in sorted(names) if name[0] != "." and name not in _NOT_DATA]
    train = [top + name for name in _train_split([file[len(top) :] for file in files])]
    kinds = Counter(_kind_of(file) for file in train[:200])
    kind = max(kinds, key=lambda one: (kinds[one], one == "parquet", one == "json"), default="")
    if os.path.basename(top.rstrip("/")) in registry()["datasets"]:
        dataset.absent = "ms-swift has code of its own for a dataset of that name"
    elif subsets not in (None, "default", "all") or _has_card(top):
        dataset.absent = "its subsets and its README choose its files"
    elif any(os.path.exists(os.path.join(top, name)) for name in ("state.json", "dataset_dict.json")):
        config.refuse(key, f"ms-swift can't load {quoted(top)}, which save_to_disk wrote", "Export it to Parquet.")
    elif any(os.path.basename(file).startswith("metadata.") for file in train):
        dataset.absent = "it is a folder of media with a metadata file, which vllint does not follow under ms-swift"
    elif not kind:
        what = "holds no train split" if not train else "holds more media than data, and is taken for a set of pictures"
        config.refuse(key, f"the folder {quoted(top)} {what}", "Name its data files one by one.")
        dataset.absent = "ms-swift would not load its data files"
    elif (chosen := [file for file in train if _kind_of(file) == kind]) != list(filter(_kind_of, files)):
        config.datasets += [ConfiguredDataset(dataset.name, file, None, dataset.values) for file in chosen]
        return
    config.datasets.append(dataset)


def _kind_of(file: str) -> str:
    found = _IN_FOLDERS.search(file)
    return re.sub(".*json.*", "json", found[1].lower()) if found else ""


def _train_split(names: list[str]) -> list[str]:
    """Folders' names decide before files' names. Where neither tells of a split, all is for training."""
    for pattern in (r"(^|[-._ 0-9/])(%s)([-._ 0-9][^/]*)?/", r"(^|[-._ 0-9/])(%s)[-._ 0-9][^/]*$"):
        train, other = ([name for name in names if re.search(pattern % words, name)] for words in _SPLIT_WORDS)
        if train or other:
            return train
    return names


def _has_card(folder: str) -> bool:
    try:
        with open(os.path.join(folder, "README.md"), "rb") as file:
            return b"\nconfigs:" in file.read(2**16)
    except OSError:
        return False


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
