"""Run by ms-swift's Python in the project's folder, with the names of cases. Writes each one's real.json."""

import json
import math
import shutil
import sys
from functools import cache
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[2] / "src"))

import datasets
import tables
import torch
import yaml
from swift.cli.main import parse_yaml_args
from swift.dataloader import BatchSamplerShard
from swift.model import get_model_processor
from swift.pipelines.export.cached_dataset import export_cached_dataset
from swift.pipelines.train import SwiftRLHF, SwiftSft
from swift.template.templates.qwen import Qwen2VLTemplate
from transformers import AutoConfig

from vllint.commands.dry_run.worker import batches

_ON_A_CPU = {"torch_dtype": "float32", "use_hf": True}
_OF_TRAINING = ("packing", "attn_impl", "per_device", "gradient", "group_by", "rlhf_type", "tuner_type")
_FOR_PAIRS = {"template_mode": "rlhf", "loss_scale": "last_round"}  # as `swift rlhf` encodes them
_BATCHES = 6


@cache
def weightless(folder: str, model_type: str | None):
    if model_type == "gemma3n":  # its template asks the model nothing, and its tower would need timm
        return None
    with torch.device("meta"):
        return get_model_processor(folder, model_type=model_type, return_dummy_model=True)[0]


def arguments(config: dict, folder: Path) -> list[str]:
    (path := folder / "arguments.json").write_text(json.dumps(config | _ON_A_CPU))
    parse_yaml_args(words := [str(path)])
    return words


def pipeline_of(config: dict, folder: Path):
    """Return ms-swift's training pipeline for a config, with no weights loaded."""

    def without_weights(pipeline, **_) -> None:
        pipeline.model, pipeline.processor = None, pipeline.args.get_model_processor(load_model=False)[1]

    kind = SwiftRLHF if "rlhf_type" in config else SwiftSft
    kind = type(kind.__name__, (kind,), {"_prepare_model_tokenizer": without_weights})
    pipeline = kind(arguments(config | {"report_to": "none", "use_cpu": True, "output_dir": "unused"}, folder))
    pipeline.template.dummy_model = weightless(config["model"], config.get("model_type"))
    return pipeline


def steps(items: int, pipeline, config: dict, devices: int) -> int:
    """Return the optimizer steps of one epoch on so many devices, by the trainer's own code."""
    with mock.patch("swift.trainers.arguments.get_dist_setting", lambda: (-1, -1, devices, devices)):
        pipeline.args.gradient_accumulation_steps = config.get("gradient_accumulation_steps")
        training = sys.modules["swift.trainers"].TrainerFactory.get_training_args(pipeline.args)
    with mock.patch.object(BatchSamplerShard, "world_size", devices):
        sampler = BatchSamplerShard(items, training.per_device_train_batch_size, True, training.dataloader_drop_last, 0)
        return math.ceil(len(sampler) / training.gradient_accumulation_steps)


def compare(folder: Path) -> dict:
    """Return the trainer's own figures for a case, and how its cache differs from the export."""
    config = yaml.safe_load((folder / "own.yaml").read_text())
    known = AutoConfig.from_pretrained(config["model"])
    pads = [getattr(known, f"{kind}_token_id", None) for kind in ("image", "video")]
    if known.model_type.startswith("qwen"):  # its templates hold the published ids, which a short vocabulary moves
        Qwen2VLTemplate.image_token_id, Qwen2VLTemplate.video_token_id = pads
    exporting = {key: value for key, value in config.items() if not key.startswith(_OF_TRAINING)}
    exporting |= {"to_cached_dataset": True, "output_dir": str(folder / "own")}
    shutil.rmtree(folder / "own", ignore_errors=True)
    export_cached_dataset(arguments(exporting | (_FOR_PAIRS if "rlhf_type" in config else {}), folder))
    differences, compared = [], 0
    for split in ("train", "val"):
        paths = (folder / side / split for side in ("own", "ours"))
        theirs, ours = (datasets.load_from_disk(str(path)) if path.exists() else None for path in paths)
        differences += tables.differences(split, theirs, ours)
        compared += len(theirs or ())
    pipeline = pipeline_of(yaml.safe_load((folder / "ours.yaml").read_text()), folder)
    train, _ = pipeline._prepare_dataset()
    figures = dict.fromkeys(("rows", "tokens", "visual_tokens", "trained_tokens"), 0)
    stored = list((train.dataset if config.get("packing") else train)["lengths"])
    groups = train.packed_idx if config.get("packing") else [[index] for index in range(len(train))]
    for index, group in enumerate(groups):
        item = train[index]
        for number, row in zip(group, item if isinstance(item, list) else [item], strict=True):
            sides = [side for side in ("", "chosen_", "rejected_") if f"{side}input_ids" in row]
            if (lengths := [len(row[f"{side}input_ids"]) for side in sides]) != stored[number]:
                differences.append(f"train[{number}] stores the lengths {stored[number]}, and is encoded to {lengths}")
            figures["rows"] += 1
            figures["tokens"] += sum(lengths)
            figures["visual_tokens"] += sum(token in pads for side in sides for token in row[f"{side}input_ids"])
            figures["trained_tokens"] += sum(label != -100 for side in sides for label in row[f"{side}labels"])
        if index < _BATCHES:
            differences += filter(
                None, [batches.fault(dict(pipeline.template.data_collator([item])), pipeline.processor)]
            )
    figures["packs"] = len(train) if config.get("packing") else None
    figures["steps"] = {devices: steps(len(train), pipeline, config, devices) for devices in (1, 3)}
    return figures | {"differences": differences[:9], "compared": compared, "batches": min(len(train), _BATCHES)}


if __name__ == "__main__":
    mapped = datasets.Dataset.map  # it asks for a pool of one process, which takes most of a small case's time
    datasets.Dataset.map = lambda *given, **named: mapped(*given, **named | {"num_proc": None})
    tables.record(compare, [Path(f"swift-{name}") for name in sys.argv[1:]])
