"""The hooks under the real pre-commit, installed from a local git URL."""

import os
import subprocess
import sys

import pytest

from support.install import git, snapshot_repository
from support.rows import by_hand, chat, read_jsonl, write_jsonl

CLEAN, DRIFTED = (by_hand(pads, grids=[[1, 4, 4]], images=["in-dvc.png"]) for pads in (4, 5))


@pytest.mark.slow
def test_it_blocks_drift_and_passes_clean_data(tmp_path):
    hooks, project = snapshot_repository(tmp_path / "hooks"), tmp_path / "project"
    environment = os.environ | {"PRE_COMMIT_HOME": str(tmp_path / "cache"), "PIP_COMPILE": "0"}
    project.mkdir()
    git(project, "init", check=True)
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], cwd=project, check=True, capture_output=True)

    def commit(hook):
        revision = git(hooks, "rev-parse", "HEAD").stdout.strip()
        (project / ".pre-commit-config.yaml").write_text(
            f"repos:\n- repo: {hooks.as_uri()}\n  rev: {revision}\n  hooks:\n  - id: {hook}\n"
            "    args: [--no-media]\n    verbose: true\n"
        )
        git(project, "add", ".", check=True)
        return git(project, "commit", "-m", "Data", env=environment)

    (project / "package.json").write_text('{\n  "name": "site",\n  "private": true\n}\n')
    assert commit("vllint").returncode == 0

    for index in range(12):
        write_jsonl(project / f"chat-{index}.jsonl", [chat("Hi")])
    data = write_jsonl(project / "train.jsonl", [CLEAN, DRIFTED])
    blocked = commit("vllint")
    assert blocked.returncode == 1 and "train.jsonl:2: error[token-drift]" in blocked.stderr
    assert blocked.stderr.count("Checked") == 1 and "in 13 files" in blocked.stderr

    assert "files were modified by this hook" in commit("vllint-fix").stderr
    assert read_jsonl(data) == [CLEAN, CLEAN]
    assert commit("vllint").returncode == 0
