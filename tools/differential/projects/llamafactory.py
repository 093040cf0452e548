"""LLaMA-Factory projects."""

import json
import random

import yaml

from differential import containers, conversations, models
from differential.project import Project


def generate(rng: random.Random) -> Project:
    project = Project(rng.choice(list(models.NAMES)), "train.yaml")
    made = [conversations.conversation(rng, project, "data", exchanges=rng.randint(1, 2)) for _ in range(3)]
    if rng.random() < 0.3:
        project.slips.append(conversations.spoil_media(rng, project, rng.choice(made), "data"))
    rows = [{"conversations": _turns(one), "images": one.images} for one in made]
    if rng.random() < 0.3:
        project.slips.append(containers.slip_in_types(rng, rows))
    name = rng.choice(("train.json", "train.jsonl"))
    data = containers.saved(rows, name, rng)
    if rng.random() < 0.3:
        slip, data = containers.slip_in_json(rng, data)
        project.slips.append(slip)
    project.add(f"data/{name}", data)
    entry = {"file_name": name, "formatting": "sharegpt", "columns": {"messages": "conversations", "images": "images"}}
    project.add("data/dataset_info.json", json.dumps({"mine": entry}))
    template = "qwen3_vl_nothink" if project.family == "qwen3-vl" else "qwen2_vl"
    config = {"model_name_or_path": project.model, "stage": "sft", "do_train": True, "template": template}
    project.add("train.yaml", yaml.safe_dump(config | {"dataset": "mine", "output_dir": "out"}))
    return project


def _turns(one: conversations.Conversation) -> list[dict]:
    pairs = (zip(("human", "gpt"), pair, strict=True) for pair in one.exchanges)
    return [{"from": role, "value": text} for pair in pairs for role, text in pair]
