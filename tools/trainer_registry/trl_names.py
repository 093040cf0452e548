"""Print the options of TRL's scripts, as trainers/trl/registry.json holds them. Run it in that venv."""

import dataclasses
import importlib
import json

options = {}
for script in ("sft", "dpo", "kto", "grpo"):
    groups = importlib.import_module(f"trl.scripts.{script}").make_parser().dataclass_types
    options[script] = sorted({field.name for group in groups for field in dataclasses.fields(group) if field.init})
print("{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in options.items()) + "\n}")
