"""Small valid projects in the working directory, and what their exports hold."""

import json
from pathlib import Path

import pyarrow as pa
import yaml

from released.models import write_model
from support.media import write_image
from support.rows import chat, write_jsonl

IMAGE = "112x84.png"
ROWS = [chat("<image>What?", "a cat " * number + "sat", images=[IMAGE], id=number) for number in range(12)]
_TAGS = {f"{role}_tag": role for role in ("user", "assistant")} | {"role_tag": "role", "content_tag": "content"}
ENTRY = {"formatting": "sharegpt", "columns": {"messages": "messages", "images": "images"}, "tags": _TAGS}
_CONFIGS = {
    "llamafactory": {"model_name_or_path": "model", "stage": "sft", "template": "qwen2_vl", "dataset": "a"},
    "swift": {"model": "model", "tuner_type": "lora", "dataset": ["data/a.jsonl"], "max_length": 600},
}
CONFIG = ("--train-config", "train.yaml")


def write_project(trainer, rows=ROWS, model="qwen2.5", entry=None, **changes):
    write_model(model, Path("model"))
    write_image(Path(), IMAGE)
    Path("data").mkdir()
    write_jsonl(Path("data/a.jsonl"), rows)
    write_jsonl(Path("data/b.jsonl"), rows[:3])
    entries = {name: ENTRY | {"file_name": f"{name}.jsonl"} for name in "ab"}
    Path("data/dataset_info.json").write_text(json.dumps(entries | {"a": entries["a"] | (entry or {})}))
    Path("train.yaml").write_text(yaml.safe_dump(_CONFIGS.get(trainer, {})))
    configure(**changes)


def configure(**changes):
    """Change keys of train.yaml. None takes a key out."""
    values = yaml.safe_load(Path("train.yaml").read_text()) | changes
    Path("train.yaml").write_text(yaml.safe_dump({key: value for key, value in values.items() if value is not None}))


def cached_rows(split):
    (path,) = Path(split).glob("*.arrow")
    return pa.ipc.open_stream(path.read_bytes()).read_all().to_pylist()


def content_of(folder):
    """Return an export's files by path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
