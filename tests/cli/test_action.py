import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from support.install import ROOT, git
from support.rows import by_hand, write_jsonl

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]


@pytest.mark.slow
def test_actionlint_accepts_the_action_its_steps_and_the_docs_workflow(tmp_path):
    if shutil.which("actionlint") is None:
        pytest.skip("actionlint is not installed")
    git(tmp_path, "init", check=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    folder = tmp_path / ".github/workflows"
    folder.mkdir(parents=True)
    documented = re.search(r"```yaml\n(on:.*?)```", (ROOT / "docs/guides/ci.md").read_text(), re.DOTALL)[1]
    (folder / "user.yml").write_text(re.sub(r"uses: \S*vllint\S*", "uses: ./", documented))
    # actionlint looks inside the steps of a workflow only, so the action's steps are given to it as one.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    inlined = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"job": {"runs-on": "ubuntu-latest", "steps": STEPS}},
    }
    (folder / "steps.yml").write_text(yaml.safe_dump(inlined))
    result = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.slow
def test_the_scan_step_runs_and_its_inputs_are_not_code(tmp_path):
    assert not any("${{" in step.get("run", "") for step in STEPS)
    python = tmp_path / "runner/vllint/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    write_jsonl(tmp_path / "my data$(touch run).jsonl", [by_hand(5, grids=[[1, 4, 4]])])
    inputs = {"PATHS": "'my data$(touch run).jsonl'\n", "MODEL": "qwen3-vl", "MAX_LENGTH": "", "ARGS": "--no-media"}
    environment = os.environ | {f"VLLINT_{name}": value for name, value in inputs.items()}
    environment |= {"RUNNER_TEMP": str(tmp_path / "runner"), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    result = subprocess.run(
        ["bash", "-ec", STEPS[-1]["run"]], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1 and result.stdout.startswith("::error file=my data$(touch run).jsonl,line=1")
    assert not (tmp_path / "run").exists()
