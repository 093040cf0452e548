"""Print EasyR1's options, as trainers/easyr1/registry.json holds them. Run it in that venv, with its checkout."""

import dataclasses
import json
import sys
import types

# Its config imports the rollout, which needs vLLM.
sys.modules["verl.workers.rollout.vllm_rollout_spmd"] = types.SimpleNamespace(vLLMRollout=None)


def keys_of(value) -> dict:
    """A tree, whose leaves are empty."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: keys_of(getattr(value, field.name)) for field in fields}


def main() -> None:
    from verl.trainer.config import PPOConfig

    lines = (f"{json.dumps(key)}: {json.dumps(value, sort_keys=True)}" for key, value in keys_of(PPOConfig()).items())
    print("{\n" + ",\n".join(lines) + "\n}")


main()
