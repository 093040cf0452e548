"""The command that `fix` prints trains a tiny random model, under LLaMA-Factory 0.9.5 and ms-swift 4.6.0."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.processors import random_model
from support.projects import llamafactory_project, swift_project

ONE_EPOCH = {"num_train_epochs": 1, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 1}
ON_THE_CPU = ONE_EPOCH | {"use_cpu": True, "report_to": "none", "dataloader_num_workers": 0, "save_only_model": True}


@pytest.fixture
def train(vllint, tiny, here, python_of):
    """Repair the project in the working directory, and give the steps of one epoch on the result."""
    random_model(shutil.copytree(tiny("qwen2.5-vl"), here / "model")).save_pretrained("model")

    def run(trainer, **settings):
        with open("train.yaml", "a") as config:
            config.writelines(f"{key}: {value}\n" for key, value in (ON_THE_CPU | settings).items())
        assert vllint("scan", "--train-config", "train.yaml").status == 1
        result = vllint("fix", "--train-config", "train.yaml", "--output", "fixed", "--quarantine", "set-aside")
        assert result.status == 0, result.err
        caches = dict.fromkeys(("HOME", "HF_HOME", "MODELSCOPE_CACHE"), str(here / "home"))
        path = {"PATH": f"{python_of(trainer).parent}{os.pathsep}{os.environ['PATH']}"}
        command = shlex.split(result.out.splitlines()[-1])
        done = subprocess.run(command, env=os.environ | caches | path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, re.sub(r"(?s).*(?=Traceback)", "", done.stdout + done.stderr)
        return json.loads(next(Path("out").rglob("trainer_state.json")).read_text())["global_step"]

    return run


@pytest.mark.xdist_group("llamafactory")
def test_llamafactory(train):
    llamafactory_project("./model", tokenized_path="cache")
    assert train("llamafactory", finetuning_type="full") == 8
    assert Path("fixed/tokenized-1/validation").is_dir() and not Path("cache").exists()


@pytest.mark.xdist_group("swift")
def test_swift(train):
    swift_project("./model")
    model = {"model_type": "qwen2_5_vl", "template": "qwen2_5_vl", "torch_dtype": "float32", "check_model": False}
    assert train("swift", output_dir="out", tuner_type="full", **model) == 3
