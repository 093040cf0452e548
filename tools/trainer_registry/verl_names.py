"""Print the keys of verl's own configs, as trainers/verl/registry.json holds them. Run it in that venv."""

import hydra
from omegaconf import OmegaConf
from printing import print_registry


def keys_of(values: dict, into: dict) -> dict:
    """Merge a config's keys into a tree whose leaves are empty."""
    for key, value in values.items():
        keys_of(value if isinstance(value, dict) else {}, into.setdefault(key, {}))
    return into


tree = {}
with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    for name, *overrides in ["ppo_trainer"], ["ppo_trainer", "model_engine=megatron"], ["sft_trainer_engine"]:
        keys_of(OmegaConf.to_container(hydra.compose(name, overrides)), tree)
print_registry(dict(sorted(tree.items())), sort_keys=True)
