"""Trainers' projects in the working directory, each with rows that stop training."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from support.media import write_image
from support.rows import chat, write_jsonl

GOOD, MISSPELT, BAD = (chat("<image>What is it?", images=[name]) for name in ("64x64.png", "64X64.PNG", "gone.png"))


def write(name, rows):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    else:
        write_jsonl(path, rows)


def llamafactory_project(model, **changes):
    """Write a LLaMA-Factory project. Of its 13 rows, 10 can train."""
    write("data/a/train.jsonl", [GOOD, BAD, MISSPELT])
    write("data/b/train.jsonl", [GOOD, "{broken", GOOD])
    write("data/shards/0.parquet", [GOOD, GOOD])
    write("data/shards/1.parquet", [BAD, GOOD, GOOD])
    write("data/val.json", [GOOD, GOOD])
    write("data/unused.jsonl", [BAD])
    write_image(Path("data"), "64x64.png")
    tags = {f"{role}_tag": role for role in ("user", "assistant")} | {"role_tag": "role", "content_tag": "content"}
    entry = {"formatting": "sharegpt", "columns": {"messages": "messages", "images": "images"}, "tags": tags}
    names = {
        "a": "a/train.jsonl",
        "b": "b/train.jsonl",
        "shards": "shards",
        "val": "val.json",
        "unused": "unused.jsonl",
    }
    info = {name: {"file_name": file} | entry for name, file in names.items()} | {"remote": {"hf_hub_url": "some/name"}}
    Path("data/dataset_info.json").write_text(json.dumps(info, indent=2))
    settings = {"model_name_or_path": model, "stage": "sft", "do_train": True, "template": "qwen2_vl"}
    settings |= {"dataset": "a, b,shards", "eval_dataset": "val", "output_dir": "out"} | changes
    lines = (f"{key}: {value}  # as agreed\n" for key, value in settings.items() if value is not None)
    Path("train.yaml").write_text("### My run\n" + "".join(lines))


def swift_project(model, *more):
    write("a.jsonl", [GOOD, "{broken", MISSPELT, GOOD])
    write("b.json", [GOOD, BAD])
    write("val.jsonl", [GOOD])
    write_image(Path(), "64x64.png")
    listed = "".join(f"  - {name}\n" for name in ("a.jsonl#2  # the main one", "b.json", *more))
    Path("train.yaml").write_text(f"model: {model}\ndataset:\n{listed}val_dataset: val.jsonl\nstrict: true\n")
