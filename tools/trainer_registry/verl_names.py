"""Print the keys of verl's own configs, as trainers/verl/registry.json holds them. Run it in that venv."""

import json

import hydra
from omegaconf import OmegaConf


def keys_of(values: dict, into: dict) -> dict:
    """A tree, whose leaves are empty."""
    for key, value in values.items():
        keys_of(value if isinstance(value, dict) else {}, into.setdefault(key, {}))
    return into


tree = {}
with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    for name, *overrides in ["ppo_trainer"], ["ppo_trainer", "model_engine=megatron"], ["sft_trainer_engine"]:
        keys_of(OmegaConf.to_container(hydra.compose(name, overrides)), tree)
lines = (f"{json.dumps(key)}: {json.dumps(value, sort_keys=True)}" for key, value in sorted(tree.items()))
print("{\n" + ",\n".join(lines) + "\n}")
