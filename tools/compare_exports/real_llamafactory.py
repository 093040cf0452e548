"""Run by LLaMA-Factory's Python in the project's folder, with the names of cases. Writes each one's real.json."""

import math
import sys
from functools import cache
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "src"))

import tables
import torch
import yaml
from accelerate.data_loader import prepare_data_loader
from llamafactory.data import SFTDataCollatorWith4DAttentionMask, get_dataset, get_template_and_fix_tokenizer
from llamafactory.data.template import TEMPLATES
from llamafactory.hparams import get_train_args
from llamafactory.model import load_tokenizer
from transformers import AutoConfig, Trainer

from vllint.commands.dry_run.worker import batches, tiny_model

_SYSTEMS = {name: template.default_system for name, template in TEMPLATES.items()}
_BATCHES = 6


@cache
def shrunk(folder: str):
    """Return the config and a tiny model, which the collator asks for positions. Gemma 3n's would need timm."""
    config = AutoConfig.from_pretrained(folder)
    return config, None if config.model_type == "gemma3n" else tiny_model.build(folder, False)


def load(path: Path):
    """Load a config's datasets as the trainer does, and return them by split with what it loaded on the way."""
    config = yaml.safe_load(path.read_text()) | {"output_dir": "unused", "report_to": "none", "use_cpu": True}
    TEMPLATES[config["template"]].default_system = _SYSTEMS[config["template"]]  # an earlier case may have set it
    model, data, training, *_ = get_train_args(config)
    loaded = load_tokenizer(model)
    template = get_template_and_fix_tokenizer(loaded["tokenizer"], data)
    module = get_dataset(template, model, data, training, "sft", **loaded)
    evaluation = module.get("eval_dataset")
    splits = {"train": module["train_dataset"]} | (evaluation if isinstance(evaluation, dict) else {"eval": evaluation})
    return splits, template, loaded, model, data, training


def steps(dataset, training, devices: int) -> int:
    """Return the optimizer steps of one epoch on so many devices, by the trainer's own code."""
    loader = torch.utils.data.DataLoader(dataset, training.train_batch_size, drop_last=training.dataloader_drop_last)
    trainer = Trainer(torch.nn.Linear(1, 1), training)
    sharded = prepare_data_loader(loader, num_processes=devices, process_index=0)
    total = trainer.set_initial_training_values(training, sharded)[-1]
    return math.ceil(total / training.num_train_epochs)


def compare(folder: Path) -> dict:
    """Return the trainer's own figures for a case, and how its cache differs from the export."""
    theirs, *_ = load(folder / "own.yaml")
    ours, template, loaded, model, data, training = load(folder / "ours.yaml")
    assert "/ours/" in ours["train"].cache_files[0]["filename"]
    differences = [] if theirs.keys() == ours.keys() else [f"the splits are {list(ours)}, and its own {list(theirs)}"]
    differences += [line for name in theirs for line in tables.differences(name, theirs[name], ours.get(name))]
    config, network = shrunk(model.model_name_or_path)
    flash = {"neat_packing": True, "attn_implementation": "flash_attention_2"} if data.neat_packing else {}
    collator = SFTDataCollatorWith4DAttentionMask(
        template=template, model=network, pad_to_multiple_of=8, block_diag_attn=model.block_diag_attn, **flash, **loaded
    )
    size = 1 if data.neat_packing else min(2, training.train_batch_size, len(ours["train"]))
    starts = range(0, min(len(ours["train"]) - size + 1, size * _BATCHES), size)
    for start in starts:
        batch = dict(collator([ours["train"][start + place] for place in range(size)]))
        differences += filter(None, [batches.fault(batch, loaded["processor"])])
    figures = dict.fromkeys(("rows", "tokens", "visual_tokens", "trained_tokens"), 0)
    pads = {getattr(config, f"{kind}_token_id", None) for kind in ("image", "video")}
    for row in theirs["train"].remove_columns(["images", "videos"]):
        positions = row.get("position_ids") or range(len(row["input_ids"]))
        length = max(place for place, position in enumerate(positions) if position) + 1
        figures["rows"] += positions[:length].count(0)
        figures["tokens"] += length
        figures["visual_tokens"] += sum(token in pads for token in row["input_ids"])
        figures["trained_tokens"] += sum(label != -100 for label in row["labels"])
    figures["packs"] = len(theirs["train"]) if data.packing else None
    figures["steps"] = {devices: steps(theirs["train"], training, devices) for devices in (1, 3)}
    return figures | {
        "differences": differences,
        "compared": sum(len(split or ()) for split in theirs.values()),
        "batches": len(starts),
    }


if __name__ == "__main__":
    tables.record(compare, [Path(f"llamafactory-{name}") for name in sys.argv[1:]])
