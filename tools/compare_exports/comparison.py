"""Export each case, and then have the real trainer make its own cache and train from ours."""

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
_FIGURES = ("rows", "tokens", "visual_tokens", "trained_tokens", "packs")


class Outcome(NamedTuple):
    differences: list[str]
    rows: int  # of its own cache that were compared
    batches: int  # that it collated from ours


def compare(trainer: str, python: Path, cases: dict[str, tuple[Path, dict]], folder: Path) -> dict[str, Outcome]:
    """`folder` holds what `data.write` wrote. Each case is a model's folder and a config."""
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
            real = json.loads(Path(f"{trainer}-{name}/real.json").read_text())
            differences = [real["raised"]] if "raised" in real else [*real["differences"], *_differences(plan, real)]
            outcomes[name] = Outcome(differences, real.get("compared", 0), real.get("batches", 0))
    return {name: outcomes[name] for name in cases}


def _export(trainer: str, name: str, model: Path, own: dict) -> dict[str, dict]:
    """Gives the plan before the export, and with it in the config and on several devices."""
    (folder := Path(f"{trainer}-{name}")).mkdir(exist_ok=True)
    config = BASE[trainer] | {"model" if trainer == "swift" else "model_name_or_path": str(model)} | own
    (folder / "own.yaml").write_text(yaml.safe_dump(config))
    result = vllint.export(train_config=folder / "own.yaml", output=folder / "ours")
    kept = {key: one for key, one in config.items() if trainer != "swift" or key not in ("dataset", "val_dataset")}
    (folder / "ours.yaml").write_text(yaml.safe_dump(kept) + "\n".join(result.config_lines))
    if findings := [one for one in vllint.scan(train_config=folder / "ours.yaml").findings if one.severity == "error"]:
        raise vllint.VllintError(f"the export does not pass a scan: {findings[0]}")
    plans = {"own": vllint.stats(train_config=folder / "own.yaml")["plan"]}
    return plans | {"ours": vllint.stats(train_config=folder / "ours.yaml", devices=_DEVICES)["plan"]}


def _differences(plans: dict[str, dict], real: dict):
    for source, plan in plans.items():
        expected = {key: real[key] for key in _FIGURES} | {"steps": real["steps"][str(plan["devices"])]}
        for key, value in expected.items():
            if plan[key] != value:
                yield f"the plan of {source}.yaml has {plan[key]} {key}, and the trainer {value}"
