"""Exports each case, and then has the real trainer make its own cache and train from the export."""

import contextlib
import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import yaml

import vllint
from compare_exports.cases import BASE, SWIFT_VARIABLES

_DEVICES = 3
_ANY_LOSS = "100%"  # some cases lose most of their rows on purpose
_FIGURES = ("rows", "tokens", "visual_tokens", "trained_tokens", "packs")


class Outcome(NamedTuple):
    """The result of one case."""

    differences: list[str]
    rows: int  # how many rows of the trainer's own cache were compared
    batches: int  # how many batches the trainer collated from the export


def compare(trainer: str, python: Path, cases: dict[str, tuple[Path, dict]], folder: Path) -> dict[str, Outcome]:
    """Run the cases, each a model's folder and a config, in the folder that `data.write` filled."""
    with contextlib.chdir(folder), mock.patch.dict(os.environ, SWIFT_VARIABLES):
        plans, outcomes = {}, {}
        for name, case in cases.items():
            try:
                plans[name] = _export(trainer, name, *case)
            except vllint.VllintError as error:
                outcomes[name] = Outcome([str(error)], 0, 0)
        caches = {"HF_DATASETS_CACHE": "loaded", "MODELSCOPE_CACHE": "loaded", "HF_HUB_OFFLINE": "1"}
        caches |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}  # or a worker hangs after its fork
        with open(f"{trainer}.log", "w") as log:
            command = [python, Path(__file__).with_name(f"real_{trainer}.py"), *plans]
            done = subprocess.run(command, env=os.environ | caches, stdout=log, stderr=subprocess.STDOUT)
        if done.returncode:
            raise RuntimeError(Path(f"{trainer}.log").read_text()[-3000:])
        for name, plan in plans.items():
            theirs = json.loads(Path(f"{trainer}-{name}/real.json").read_text())
            differences = (
                [theirs["raised"]] if "raised" in theirs else [*theirs["differences"], *_differences(plan, theirs)]
            )
            outcomes[name] = Outcome(differences, theirs.get("compared", 0), theirs.get("batches", 0))
    return {name: outcomes[name] for name in cases}


def _export(trainer: str, name: str, model: Path, options: dict) -> dict[str, dict]:
    """Export a case, and return two plans: "own" of its config, and "ours" of the export on several devices."""
    (folder := Path(f"{trainer}-{name}")).mkdir(exist_ok=True)
    config = BASE[trainer] | {"model" if trainer == "swift" else "model_name_or_path": str(model)} | options
    (folder / "own.yaml").write_text(yaml.safe_dump(config))
    result = vllint.export(train_config=folder / "own.yaml", output=folder / "ours", max_lost=_ANY_LOSS)
    kept = {key: value for key, value in config.items() if trainer != "swift" or key not in ("dataset", "val_dataset")}
    (folder / "ours.yaml").write_text(yaml.safe_dump(kept) + "\n".join(result.config_lines))
    for finding in vllint.scan(train_config=folder / "ours.yaml", max_lost=_ANY_LOSS).findings:
        if finding.severity == "error":
            raise vllint.VllintError(f"the export does not pass a scan: {finding}")
    plans = {"own": vllint.stats(train_config=folder / "own.yaml")["plan"]}
    return plans | {"ours": vllint.stats(train_config=folder / "ours.yaml", devices=_DEVICES)["plan"]}


def _differences(plans: dict[str, dict], theirs: dict):
    """Yield a sentence for each figure of a plan that is not the trainer's."""
    for source, plan in plans.items():
        expected = {key: theirs[key] for key in _FIGURES} | {"steps": theirs["steps"][str(plan["devices"])]}
        for key, value in expected.items():
            if plan[key] != value:
                yield f"the plan of {source}.yaml has {plan[key]} {key}, and the trainer {value}"
