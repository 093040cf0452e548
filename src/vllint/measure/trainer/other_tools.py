"""Configs of tools that vllint does not read. Several share keys with TRL's or verl's."""

from collections.abc import Mapping
from typing import Any

# Any one of a tool's keys tells it. A dot leads into a mapping.
_KEYS = {
    "torchtune": "model._component_ dataset._component_ checkpointer tokenizer._component_",
    "NeMo": "policy model._target_ step_scheduler",
    "Oumi": "model.model_name data.train.datasets training.trainer_type",
    "LMMs-Engine": "trainer_type dataset_config.dataset_type",
    "VeOmni": "model.model_path data.train_path",
    "LitGPT": "checkpoint_dir data.class_path",
    "LLM Foundry": "train_loader",
    "AReaL": "train_dataset.path allocation_mode",
    "ROLL": "actor_train",
    "AutoTrain": "data.column_mapping",
    "DeepSpeed": "zero_optimization train_micro_batch_size_per_gpu",
    "Accelerate": "compute_environment distributed_type",
    "a model": "architectures",
}


def other_tool(values: Mapping[str, Any]) -> str | None:
    return next((tool for tool, keys in _KEYS.items() if any(_has(values, key) for key in keys.split())), None)


def _has(values: Any, dotted: str) -> bool:
    key, _, rest = dotted.partition(".")
    return isinstance(values, Mapping) and key in values and (not rest or _has(values[key], rest))
