"""Print the options of TRL's scripts, as trainers/trl/registry.json holds them. Run it in that venv."""

import dataclasses
import importlib

from printing import print_registry

options = {}
for script in ("sft", "dpo", "kto", "grpo"):
    groups = importlib.import_module(f"trl.scripts.{script}").make_parser().dataclass_types
    options[script] = sorted({field.name for group in groups for field in dataclasses.fields(group) if field.init})
print_registry(options)
