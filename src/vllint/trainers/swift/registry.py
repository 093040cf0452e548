"""The names that ms-swift 4.6.0 registers, and its options' types, from tools/trainer_registry/swift_names.py."""

from functools import partial

from vllint.trainers.shared.options import registry_of

registry = partial(registry_of, __package__)


def options_of(command: str) -> dict[str, str]:
    """The options of a command such as `swift sft`, each with its type."""
    groups = ["sft", "rlhf"] if "rlhf" in command else ["sft"]
    if command.startswith("megatron"):
        groups = ["megatron"]
    return {name: kind for group in ("base", *groups) for name, kind in registry()[group].items()}
