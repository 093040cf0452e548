"""For each trainer: the keys of its config that name datasets, and the command that trains on that config."""

import glob
import os
import re
from collections.abc import Callable
from itertools import count

from vllint.commands.fix.project.config_text import Changes, edited
from vllint.commands.fix.project.pointing import Pointing
from vllint.core.errors import VllintError
from vllint.measure.trainer.config import CACHE, read_section
from vllint.trainers.shared.folder_splits import matching_files

_INFO = "dataset_info.json"
_SWIFT_NAME = re.compile(r"((?i:hf|ms)::)?(.*?)((?::[^#]*)?(?:#\d+)?)", re.DOTALL)  # with subsets and a sample size


def llamafactory(to: Pointing) -> list[str]:
    to.keep_inputs()
    if to.config.is_cached:
        to.move(CACHE)
    elif os.path.isfile(info := os.path.join(to.config.paths["dataset_dir"], _INFO)):
        to.documents[info] = edited(info, _dataset_entries(to, info))
        to.changes["dataset_dir",] = to.output
        to.set_media_root(("media_dir",), to.values.get("media_dir"))
        if old := to.values.get(CACHE):  # whatever is there, now or later, was made from the old rows
            names = (os.path.join(to.output, f"tokenized-{number}") for number in count(1))
            to.changes[CACHE,] = new = next(name for name in names if not os.path.lexists(name))
            to.notices.append(f"{CACHE} is now {new}, which training fills from the repaired rows; {old} is not used")
    return ["llamafactory-cli", "train", to.new_config]


def _dataset_entries(to: Pointing, info: str) -> Changes:
    """An entry that the config does not use still leads to its own file."""
    used = {dataset.name for dataset in to.config.datasets if dataset.path}
    changes: Changes = {}
    for name, entry in read_section(info).values.items():
        for key in ("file_name", "script_url") if isinstance(entry, dict) else ():
            if isinstance(file := entry.get(key), str) and "\0" not in file:
                path = os.path.join(os.path.dirname(info), file)
                if name in used and (new := to.moved(path)):
                    changes[name, key] = os.path.relpath(new, to.output)
                    continue
                to.unused.append(path)
                if not os.path.isabs(file):
                    folder, last = os.path.split(path)
                    way = os.path.relpath(os.path.realpath(folder), os.path.realpath(to.output))
                    changes[name, key] = os.path.join(way, last)
    return changes


def swift(to: Pointing) -> list[str]:
    to.keep_inputs()
    for at, name in (*to.strings("dataset"), *to.strings("val_dataset")):
        parts = None if os.path.exists(to.located(name)) else _SWIFT_NAME.fullmatch(name.strip())
        hub, path, rest = parts.groups("") if parts else ("", name, "")
        if new := to.moved(to.located(path)):
            to.changes[at] = hub + new + rest
    variable = "ROOT_IMAGE_DIR"
    keywords = (value for at, value in to.strings("model_kwargs") if str(at[-1]).upper() == variable)
    present = (*keywords, os.environ.get(variable), *(value for _, value in to.strings("ENV", variable)), ".")
    to.set_media_root(("ENV", variable), next(filter(None, present)))
    return ["swift", "rlhf" if to.values.get("rlhf_type") else "sft", to.new_config]


def trl(to: Pointing) -> list[str]:
    to.keep_inputs()
    to.has_no_media_root()
    if not to.values.get("datasets"):
        to.move("dataset_name")
    for index, entry in enumerate(to.values.get("datasets") or ()):
        folder = to.located(entry.get("path") or ".")
        if not entry.get("data_files"):
            to.move("datasets", index, "path" if os.path.isdir(folder) else "data_dir")
            continue
        # Beside a folder in `path`, relative files start there.
        base = os.path.join(folder if os.path.isdir(folder) else "", entry.get("data_dir") or "")
        lists: Changes = {}
        for at, pattern in to.strings("datasets", index, "data_files"):
            path = to.located(os.path.join(base, pattern))
            files = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
            new = [(os.path.abspath(one) if base else one) for one in (to.moved(file) or file for file in files)]
            lists.setdefault(at[:-1] if isinstance(at[-1], int) else at, []).extend(new or [pattern])
        for at, files in lists.items():
            was_one = [place for place, _ in to.strings(*at)] == [at]
            to.changes[at] = files[0] if was_one and len(files) == 1 else files
    return ["trl", "sft", "--config", to.new_config]


def verl(to: Pointing) -> list[str]:
    is_rl = "actor_rollout_ref" in to.values or bool({"max_prompt_length", "prompt_key"} & set(to.values["data"]))
    to.keep(*["actor_rollout_ref"] * is_rl, "model", "path")
    to.has_no_media_root()
    to.move("data", "train_files")
    to.move("data", "val_files")
    start = ["python", "-m", "verl.trainer.main_ppo"]
    if not is_rl:
        start = ["torchrun", "--nproc-per-node=gpu", "-m", "verl.trainer.sft_trainer"]
    # Hydra looks for the files in `defaults` beside the config, which has moved away from them.
    beside = [f"--config-dir={os.path.abspath(os.path.dirname(to.config.path))}"] * ("defaults" in to.values)
    name = os.path.basename(to.config.path)
    return [*start, f"--config-path={os.path.abspath(to.output)}", f"--config-name={name}", *beside]


def axolotl(to: Pointing) -> list[str]:
    to.keep_inputs()
    to.has_no_media_root()
    for key in ("datasets", "test_datasets"):
        for index, entry in enumerate(to.values.get(key) or ()):
            if not entry.get("data_files") or not os.path.isdir(to.located(entry.get("path") or "")):
                to.move(key, index, "path")
                continue
            to.keep(key, index, "path")  # beside `data_files`, any folder will do
            patterns = (pattern for _, pattern in to.strings(key, index, "data_files"))
            files = [file for one in patterns for file in matching_files(one, to.config.path) or [one]]
            to.changes[key, index, "data_files"] = [to.moved(file) or file for file in files]
    return ["axolotl", "train", to.new_config]


def easyr1(to: Pointing) -> list[str]:
    to.keep("worker", "actor", "model", "model_path")
    for key in ("format_prompt", "override_chat_template", "image_dir"):
        to.keep("data", key)
    to.set_media_root(("data", "image_dir"), next((path for _, path in to.strings("data", "image_dir")), "."))
    for at, name in (*to.strings("data", "train_files"), *to.strings("data", "val_files")):
        path, mark, split = name.partition("@")
        if new := to.moved(to.located(path)):
            if "@" in new:
                raise VllintError(f"EasyR1 would take the @ in {new} for the start of a split; name another --output")
            to.changes[at] = new + mark + split
    return ["python", "-m", "verl.trainer.main", f"config={to.new_config}"]


POINTERS: dict[str, Callable[[Pointing], list[str]]] = {
    function.__name__: function for function in (llamafactory, swift, trl, verl, axolotl, easyr1)
}
