"""Prints a registry.json."""

import json


def print_registry(registry: dict, sort_keys: bool = False) -> None:
    """Print one line for each top-level key, which keeps the file short and its diffs readable."""
    lines = (f"{json.dumps(key)}: {json.dumps(value, sort_keys=sort_keys)}" for key, value in registry.items())
    print("{\n" + ",\n".join(lines) + "\n}")
