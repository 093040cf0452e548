"""Print EasyR1's options, as trainers/easyr1/registry.json holds them. Run it in that venv, with its checkout."""

import dataclasses
import sys
import types

from printing import print_registry

# Its config imports the rollout, which needs vLLM.
sys.modules["verl.workers.rollout.vllm_rollout_spmd"] = types.SimpleNamespace(vLLMRollout=None)


def keys_of(value) -> dict:
    """Return a dataclass's field names as a tree whose leaves are empty."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: keys_of(getattr(value, field.name)) for field in fields}


def main() -> None:
    from verl.trainer.config import PPOConfig

    print_registry(keys_of(PPOConfig()), sort_keys=True)


main()
