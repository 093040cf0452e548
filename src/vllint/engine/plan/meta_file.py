"""InternVL's meta file: for each dataset, its annotation file and the root of its media."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vllint.core import folders, storage
from vllint.core.errors import VllintError
from vllint.core.messages import quoted
from vllint.core.settings import Settings
from vllint.data.containers import json_text
from vllint.data.containers.base import Source
from vllint.measure.trainer.loader import ADDS_FIRST_MARKER

_LARGEST, _MOST_REPEATS = 2**22, 1000
_TILES = "sets `max_dynamic_patch`, which is not modelled: images are tiled as the model's processor says"


class MetaDataset(NamedTuple):
    """One entry of a meta file."""

    name: str
    annotation: str
    values: dict[str, Any]  # Settings fields
    share: float  # of its rows, from the start, that InternVL loads; above 1, how often
    unmodelled: list[str]


def read_meta_file(source: Source, settings: Settings) -> list[MetaDataset] | None:
    """The entries of a meta file, or None if the source is none."""
    if not source.is_json or source.size > _LARGEST or storage.is_url(source.path):
        return None
    with storage.open_bytes(source.files[0], _LARGEST) as file:
        text = file.read().removeprefix(b"\xef\xbb\xbf")
    meta = json_text.parse(text)[0] if b'"annotation"' in text else None
    if not isinstance(meta, dict) or not all(isinstance(one, dict) for one in meta.values()):
        return None
    if not any("annotation" in one and "root" in one for one in meta.values()):
        return None
    return [_entry(source.path, name, values, settings) for name, values in meta.items()]


def _entry(path: str, name: str, values: dict[str, Any], asked: Settings) -> MetaDataset:
    who = f"the entry {quoted(name, 60)} of {path}"
    annotation, root, repeats = values.get("annotation"), values.get("root"), values.get("repeat_time", 1)
    if not isinstance(annotation, str) or not isinstance(root, str) or not (annotation + root).isprintable():
        raise VllintError(f"{who} needs a path in `annotation` and one in `root`")
    if not isinstance(repeats, int | float) or not repeats >= 0:
        raise VllintError(f"{who} needs a number that is not negative in `repeat_time`")
    if "://" in annotation:  # data opens no connection
        raise VllintError(f"{who} names a URL in `annotation`; give it as a PATH to scan it")
    start = next((one for one in _starts(path) if folders.is_file(os.path.join(one, annotation))), None)
    if start is None:
        raise VllintError(f"{who} names the annotation file {quoted(annotation)}, which is not there")
    settings: dict[str, Any] = {"trainer_options": ((ADDS_FIRST_MARKER, True),)}
    unmodelled = [f"{who} {_TILES}"] if "max_dynamic_patch" in values else []
    if repeats > _MOST_REPEATS:
        unmodelled.append(f"{who} has a `repeat_time` above {_MOST_REPEATS:,}")
    if "://" in root and asked.media_root is None and not (asked.allow_remote and storage.is_url(root)):
        settings["no_media"] = True
        unmodelled.append(f"{who} has its media on a store, which needs --allow-remote and an fsspec URL")
    else:
        settings["media_root"] = (asked.media_root or root) if "://" in root else os.path.join(start, root) or "."
    return MetaDataset(name, os.path.join(start, annotation), settings, min(repeats, _MOST_REPEATS), unmodelled)


def _starts(path: str) -> Iterator[str]:
    """The folders that InternVL may run in, where its paths start: this one, and those above the meta file."""
    yield ""
    for folder in Path(path).absolute().parents:
        yield str(folder) if os.path.isabs(path) else folders.relative(str(folder))
