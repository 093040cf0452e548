"""The names that ms-swift 4.6.0 registers, and its options' types. tools/swift_registry.py writes the file."""

import json
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def registry() -> dict[str, Any]:
    return dict(json.loads(files(__package__).joinpath("registry.json").read_bytes()))


def options_of(command: str) -> dict[str, str]:
    """Of a command such as "swift sft", each with its type."""
    groups = ("megatron",) if command.startswith("megatron") else ("sft", "rlhf") if "rlhf" in command else ("sft",)
    return {name: kind for group in ("base", *groups) for name, kind in registry()[group].items()}
