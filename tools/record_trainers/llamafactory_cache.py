"""Run by LLaMA-Factory's Python in the media folder: MODEL OUTPUT. Writes the rows of a `tokenized_path` cache."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
from llamafactory.hparams import get_train_args
from llamafactory.model import load_tokenizer

from record_trainers.cases import IMAGES


def main(model_folder: str, output: str) -> None:
    turns = [{"from": "human", "value": "<image>What is it?"}, {"from": "gpt", "value": "A cat."}]
    Path("photos.json").write_text(json.dumps([{"conversations": turns, "images": [name]} for name in IMAGES]))
    columns = {"messages": "conversations", "images": "images"}
    entry = {"file_name": "photos.json", "formatting": "sharegpt", "columns": columns}
    Path("dataset_info.json").write_text(json.dumps({"photos": entry}))
    config = {"model_name_or_path": model_folder, "template": "qwen2_vl", "image_max_pixels": 16384}
    config |= {"dataset": "photos", "dataset_dir": ".", "tokenized_path": "cache", "cache_dir": "loaded"}
    model, data, training, *_ = get_train_args(config | {"output_dir": "unused", "report_to": "none", "use_cpu": True})
    loaded = load_tokenizer(model)
    template = get_template_and_fix_tokenizer(loaded["tokenizer"], data)
    for _ in ("saves the cache", "reads it back"):
        rows = get_dataset(template, model, data, training, "sft", **loaded)["train_dataset"]
    Path(output).write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
