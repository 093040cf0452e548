"""What a trainer adds to a model. Each trainer is one module with a TRAINER, and one line here."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from vllint.core.errors import NotAConfigError, VllintError
from vllint.core.messages import suggestion
from vllint.core.settings import Settings, flag
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.config import TrainConfig, read_section
from vllint.measure.trainer.towers import sharding_in
from vllint.models.model import Model
from vllint.trainers.shared.folder_splits import share_splits
from vllint.trainers.shared.other_tools import other_tool
from vllint.trainers.shared.shell import is_script
from vllint.trainers.swift.config import read_script

_INSTEAD = "name the datasets as PATHs, and give --model and the limits as flags"

# A config file goes to the last that recognises it.
_MODULES = (
    "hf",
    "qwen_vl_utils",
    "trl",
    "llamafactory",
    "swift",
    "qwen_vl_finetune",
    "verl",
    "unsloth",
    "axolotl",
    "easyr1",
)

TRAINERS: dict[str, type[Trainer]] = {
    trainer.name: trainer for trainer in (import_module(f"{__name__}.{name}").TRAINER for name in _MODULES)
}


def find_trainer(settings: Settings, model: Model) -> Trainer:
    kind = trainer_class(settings.trainer)
    for setting in ("resize", "train_on_responses_only"):
        if getattr(settings, setting) and setting not in kind.setting_names:
            takers = " or ".join(name for name, other in TRAINERS.items() if setting in other.setting_names)
            raise VllintError(f"{flag(setting)} needs --trainer {takers}")
    return kind(settings, model, model.family)


def trainer_class(name: str) -> type[Trainer]:
    if name not in TRAINERS:
        raise VllintError(f"unknown trainer {name!r}{suggestion(name, TRAINERS)}; vllint knows {', '.join(TRAINERS)}")
    return TRAINERS[name]


def read_train_config(path: str, without: str | None = None) -> TrainConfig:
    if is_script(path):
        config = read_script(path)
        return _with_sharding(config, config.script or {})
    section = read_section(path)
    section.values = {key: None if key == without else value for key, value in section.values.items()}
    if tool := other_tool(section.values):
        raise NotAConfigError(f"{path} is a config of {tool}, which vllint does not read; {_INSTEAD}")
    for trainer in reversed(TRAINERS.values()):
        config = TrainConfig(path, {"trainer": (trainer.name, f"{path}: its keys")})
        if trainer.read_config(section, config):
            share_splits(config.datasets)
            return _with_sharding(config, section.values)
    known = "LLaMA-Factory, ms-swift, TRL, verl, Axolotl or EasyR1"
    raise NotAConfigError(f"{path} has none of the keys of a {known} config; {_INSTEAD}")


def _with_sharding(config: TrainConfig, values: Mapping[str, Any]) -> TrainConfig:
    config.sampler = replace(config.sampler, sharding=sharding_in(values, config.values["trainer"][0], config.path))
    return config
