"""Take the projects of slips.py through a real trainer, and record what becomes of each. Run it in that venv:

    PYTHONPATH=src VENVS/TRAINER/bin/python tools/record_trainers/slip_outcomes.py TRAINER PROCESSORS

An outcome is `fails`; `spoiled`, where a row is trained on without its media, question or answer; or `intact`.
Unlike the adapters of dry-run, it leaves the config as it is, and lets the trainer find and load its own files.
"""

import json
import os
import re
import sys
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from record_trainers import cases, slips
from vllint.commands.dry_run.worker import batches, tiny_model

RECORDINGS = Path(__file__).resolve().parents[2] / "tests/trainers/recordings/slips"
_FILE = re.compile(r"\.(jpg|bmp|mp4)\b")
_QUIET = ("HF_HUB_OFFLINE", "AXOLOTL_DO_NOT_TRACK", "UNSLOTH_DISABLE_STATISTICS")
_ON_A_CPU = ("UNSLOTH_ZOO_DISABLE_GPU_INIT", "UNSLOTH_ALLOW_CPU")
stand_in = cache(lambda model: tiny_model.build(model, False))


def unsloth(project, model):
    import pyarrow.parquet as pq
    from transformers import AutoProcessor
    from unsloth_zoo.vision_utils import UnslothVisionDataCollator

    processor = AutoProcessor.from_pretrained(model)
    markers = {"instruction_part": "<|im_start|>user\n", "response_part": "<|im_start|>assistant\n"}
    collator = UnslothVisionDataCollator(
        stand_in(model), processor, **{"max_seq_length": 2048} | markers | project.changes
    )
    if project.file.endswith(".parquet"):
        rows = pq.read_table(project.file).to_pylist()
    else:
        rows = list(map(json.loads, Path(project.file).read_text().splitlines()))
    return outcome_of([collator(rows)], processor, project.rows)


def axolotl(project, model):
    from axolotl.cli.config import load_cfg
    from axolotl.common.datasets import load_datasets
    from axolotl.core.builders.causal import HFCausalTrainerBuilder
    from axolotl.loaders import load_processor, load_tokenizer

    config = load_cfg("train.yaml")
    loaded, tokenizer = load_datasets(cfg=config), load_tokenizer(config)
    processor = load_processor(config, tokenizer)
    builder = HFCausalTrainerBuilder(config, stand_in(model), tokenizer, processor)
    builder.train_dataset, builder.eval_dataset = loaded.train_dataset, loaded.eval_dataset
    return outcome_of(builder.build(loaded.total_num_steps).get_train_dataloader(), processor, project.rows)


def outcome_of(loader, processor, rows):
    """Return whether the loader's batches hold all the media and answers of the rows: intact or spoiled."""
    media = answers = 0
    for batch in map(dict, loader):
        if fault := batches.fault(batch, processor):
            raise ValueError(fault)
        media += sum(len(batch.get(f"{kind}_grid_thw", ())) for kind in ("image", "video"))
        answers += processor.tokenizer.decode(batch["labels"][batch["labels"] >= 0]).count(slips.ANSWER)
    meant = repr(rows)
    return "intact" if (media, answers) == (len(_FILE.findall(meant)), meant.count(slips.ANSWER)) else "spoiled"


def easyr1(project, model):
    sys.modules["verl.workers.rollout.vllm_rollout_spmd"] = SimpleNamespace(vLLMRollout=None)  # it needs vLLM
    from omegaconf import OmegaConf
    from verl.trainer.config import PPOConfig
    from verl.trainer.data_loader import create_dataloader
    from verl.utils.tokenizer import get_processor, get_tokenizer

    from vllint.trainers.easyr1.adapter import actor_inputs

    config = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(PPOConfig()), OmegaConf.load("train.yaml")))
    config.deep_post_init()
    tokenizer, processor = get_tokenizer(model), get_processor(model)
    dataset, is_intact = create_dataloader(config.data, tokenizer, processor)[0].dataset, True
    for index in range(len(dataset)):
        item, row = dataset[index], dataset.dataset[index]
        if fault := batches.fault(inputs := actor_inputs(item, config.data, processor), processor):
            raise ValueError(fault)
        media = sum(len(inputs.get(f"{kind}_grid_thw", ())) for kind in ("image", "video"))
        asked = re.search(r"Wh[a-z]+", tokenizer.decode(inputs["input_ids"][0]))
        is_intact &= media == len(_FILE.findall(repr(row))) and bool(asked) and item["ground_truth"] == slips.ANSWER
    return "intact" if is_intact else "spoiled"


_JUDGES = {"unsloth": unsloth, "axolotl": axolotl, "easyr1": easyr1}


def main(trainer: str, processors: str, *names: str) -> None:
    """Record the trainer's outcome for each project, or only for the named ones."""
    path, folder = RECORDINGS / f"{trainer}.json", Path(processors).resolve()
    outcomes = json.loads(path.read_text()) if names else {}
    with tempfile.TemporaryDirectory() as top:
        os.environ.update(dict.fromkeys((*_QUIET, *_ON_A_CPU), "1"), HF_HOME=top, AXOLOTL_TEE_STDOUT="0")
        cases.write_media(Path(top))
        for name in names or slips.PROJECTS[trainer]:
            project = slips.PROJECTS[trainer][name]
            with chdir(tempfile.mkdtemp(dir=top)):
                slips.write(trainer, project, model := str(folder / project.family), Path(top))
                try:
                    outcomes[name], why = _JUDGES[trainer](project, model), ""
                except Exception as error:
                    outcomes[name], why = "fails", " ".join(f"{type(error).__name__}: {error}".split())[:200]
            print(f"outcome of {name}: {outcomes[name]} {why}", flush=True)
    RECORDINGS.mkdir(exist_ok=True)
    path.write_text(json.dumps({name: outcomes[name] for name in slips.PROJECTS[trainer]}, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
