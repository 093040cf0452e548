"""What a hook has to scan. A commit that changes a trainer's config can break a run without touching a row."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from vllint.core import folders
from vllint.core.errors import NotAConfigError, VllintError
from vllint.core.settings import Flags
from vllint.core.storage import same_file
from vllint.engine.config import Resolver
from vllint.engine.config.project import CONFIG_NAMES
from vllint.measure.trainer.config import TrainConfig
from vllint.measure.trainer.registry import read_train_config

_SUFFIXES = (".yaml", ".yml", ".sh", ".bash", ".sbatch", ".slurm")
_INFO = "dataset_info.json"
_LARGEST = 2**18
# Enough to tell that a file is meant for a trainer, even if it is broken or a key is misspelt.
_NAMES_A_MODEL = re.compile(rb'(?m)^"?(model_name_or_path|base_model|model)"?\s*:|\b(swift|megatron)\s+(sft|rlhf|pt)\b')
_NAMES_DATA = re.compile(rb'(?m)(^|[{,])\s*"?(datasets?|dataset_name|train_files|cached_dataset|tokenized_path)"?\s*:')
_TRAINS = re.compile(
    rb'(?m)(^|[{,])\s*"?(do_train|num_train_epochs|learning_rate|cutoff_len)"?\s*:'
    rb"|\bswift\W+(sft|rlhf|pt|cli)\b|\bmegatron "
)
_MOST_JSON = 200  # in a folder with more files, the JSON files are data


def scans_for(paths: list[str], flags: Flags, *, whole_project: bool) -> list[tuple[list[str], Flags]]:
    """The paths and flags of each scan. A project's has no paths."""
    if whole_project and paths:
        raise VllintError("--project scans the whole project, so it takes no PATH")
    if not whole_project and not any(map(_may_be_config, paths)):
        return [(paths, flags)]
    resolver = Resolver(flags, paths)
    own, is_hook = resolver.train, resolver.settings(None).skip_non_datasets
    if whole_project:
        configs = [own] if own else []
        if is_hook and not own:
            configs = list(_configs_under(".", resolver))
        datasets = [] if configs else ["."]
    elif is_hook:
        configs, datasets = _affected(paths, resolver)
    else:
        return [(paths, flags)]
    scans = [(list[str](), replace(flags, values=flags.values | {"train_config": one.path})) for one in configs]
    return [*scans, (datasets, flags)] if datasets or not scans else scans


def _affected(paths: list[str], resolver: Resolver) -> tuple[list[TrainConfig], list[str]]:
    """The projects whose configs are among the paths, and the paths that those projects do not cover."""
    own, found = resolver.train, dict[str, TrainConfig]()
    in_repository = cache(lambda: list(_configs_under(".", resolver)))
    paths = [path for path in paths if not resolver.excludes(path)] or paths
    for path in filter(_may_be_config, paths):
        configs: list[TrainConfig | None]
        if os.path.basename(path) == _INFO:
            configs = [one for one in ([own] if own else in_repository()) if _uses(one, path)]
        elif own and any(same_file(path, one) for one in (own.path, resolver.config) if one):
            configs = [own]
        else:
            configs = [] if resolver.excludes(path) else [_read(path)]
            if path.lower().endswith(_SUFFIXES):  # a config may take settings from it, as by `source env.sh`
                configs += (one for one in ([own] if own else in_repository()) if _mentions(one, path))
        found |= {os.path.realpath(one.path): one for one in configs if one}
    listed = (one for config in found.values() for one in config.datasets)
    covered = {os.path.realpath(file) for one in listed for file in (one.path, *one.files) if file} | found.keys()
    others = [path for path in paths if os.path.realpath(path) not in covered and os.path.basename(path) != _INFO]
    if found:
        others = [path for path in others if not _is_never_data(path)]
    return list(found.values()), others if found else paths


def _is_never_data(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) or os.path.basename(path) in CONFIG_NAMES


def _may_be_config(path: str) -> bool:
    return (_is_never_data(path) or path.lower().endswith(".json")) and folders.is_file(path)


def _uses(config: TrainConfig, info: str) -> bool:
    return "dataset_dir" in config.paths and same_file(os.path.join(config.paths["dataset_dir"], _INFO), info)


def _mentions(config: TrainConfig, path: str) -> bool:
    return os.fsencode(os.path.basename(path)) in Path(config.path).read_bytes()


def _configs_under(top: str, resolver: Resolver) -> Iterator[TrainConfig]:
    for folder, inner, names in folders.walk(top):
        is_own = "pyvenv.cfg" not in names
        inner[:] = sorted(name for name in inner if is_own and not name.startswith(".") and name != "node_modules")
        suffixes = _SUFFIXES if len(names) > _MOST_JSON else (*_SUFFIXES, ".json")
        for name in (name for name in names if is_own and name.lower().endswith(suffixes)):
            path = os.path.normpath(os.path.join(folder, name))
            if not resolver.excludes(path) and (config := _read(path)):
                yield config


def _read(path: str) -> TrainConfig | None:
    """None if it is no trainer's config. Raises if it is one, and is broken."""
    if os.path.getsize(path) > _LARGEST:
        return None
    text = Path(path).read_bytes()
    if not _TRAINS.search(text) and not _NAMES_DATA.search(text):
        return None
    try:
        config = read_train_config(path)
    except NotAConfigError:
        return None
    except VllintError:
        if _NAMES_A_MODEL.search(text):
            raise
        return None
    # A checkpoint's own args.json describes a run that is over.
    is_for_training = (config.datasets or _TRAINS.search(text)) and os.path.basename(path) != "args.json"
    return config if is_for_training and "model" in config.values else None
