"""What the hooks and the action scan. Each runs its own `entry` here, as pre-commit would."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from support.install import ROOT
from support.projects import BAD, llamafactory_project, write
from support.rows import chat

HOOKS = {hook["id"]: hook for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
WAYS = {"found": (), "flag": ("--train-config", "train.yaml"), "toml": ()}


@pytest.fixture(params=WAYS)
def hook(vllint, here, request):
    llamafactory_project("qwen2.5-vl", dataset="val", eval_dataset=None, cutoff_len=500)
    if request.param == "toml":
        Path("vllint.toml").write_text('train-config = "train.yaml"')

    def run(name, *changed):
        assert all(re.search(HOOKS[name]["files"], path) for path in changed)
        return vllint(*shlex.split(HOOKS[name]["entry"])[1:], *WAYS[request.param], *changed)

    return run


def replace(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_sound_project_passes(hook):
    Path("compose.yaml").write_text("services:\n  web:\n    dataset: x\n")
    Path("setup.sh").write_text("pip install .\n")
    Path("pyproject.toml").write_text("[project]\nname = 'x'\n")
    assert hook("vllint", "compose.yaml", "setup.sh", "pyproject.toml").status == 0
    for result in hook("vllint-project"), hook("vllint", "train.yaml", "data/dataset_info.json", "data/val.json"):
        assert result.status == 0 and result.out.count("Checked 2 rows") == result.out.count("Checked") == 1


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("train.yaml", "500", "8"),
        ("train.yaml", "500", "[500"),
        ("train.yaml", "\ndataset:", "\ndatset:"),
        ("data/dataset_info.json", "val.json", "gone.json"),
        ("data/dataset_info.json", '"val": {', '"val": '),
    ],
)
def test_a_changed_config_scans_its_project(hook, path, old, new):
    replace(path, old, new)
    assert hook("vllint", path).status != 0 and hook("vllint-project").status != 0


def test_the_project_hook_finds_a_deleted_picture(hook):
    Path("data/64x64.png").unlink()
    assert hook("vllint-project").status == 1


def test_other_changed_files_are_scanned_too(hook):
    write("more.jsonl", [BAD])
    Path("second.yaml").write_text(Path("train.yaml").read_text().replace("500", "8"))
    assert hook("vllint", "train.yaml", "more.jsonl").status == hook("vllint", "train.yaml", "second.yaml").status == 1


def test_the_action_scans_the_configs_datasets_or_else_the_checkout(vllint, here):
    llamafactory_project("qwen2.5-vl", dataset="val", eval_dataset=None)
    assert vllint("scan", "--project", "--train-config", "train.yaml").status == 0
    assert "unused.jsonl" in vllint("scan", "--project").out


def test_a_json_config_and_a_sourced_script_count_too(vllint, here):
    write("a.jsonl", [chat("Hi", "a cat " * 50)])
    Path("train.json").write_text('{"model": "qwen2.5-vl", "dataset": ["a.jsonl"], "max_length": 8}')
    Path("train.sh").write_text("source env.sh\nswift sft --model qwen2.5-vl --dataset a.jsonl --max_length $LEN\n")
    Path("env.sh").write_text("LEN=8\n")
    for changed in ("train.json", "env.sh"):
        assert vllint("scan", "--skip-non-datasets", changed).status == 1
    Path("env.sh").write_text("LEN=999\n")
    result = vllint("scan", "--skip-non-datasets", "--project")
    assert result.status == 1 and result.err.endswith("1 of 2 scans failed: train.json\n")
