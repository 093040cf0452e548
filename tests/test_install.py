"""Installed outside the checkout, from a wheel and from a git URL, vllint runs the README's scan."""

import shutil
import subprocess
import sys

import pytest

from support.install import ROOT, empty_environment, snapshot_repository


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_readme_scan(tmp_path, origin):
    repository = snapshot_repository(tmp_path / "repository")
    requirement = f"git+{repository.as_uri()}"
    if origin == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--wheel", "-o", tmp_path, repository], check=True, capture_output=True
        )
        (requirement,) = tmp_path.glob("*.whl")
    programs = empty_environment(tmp_path / "environment")
    subprocess.run([programs / "python", "-m", "pip", "install", "-q", "--no-compile", requirement], check=True)
    shutil.rmtree(repository)
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    result = subprocess.run(
        [programs / "vllint", "scan", "fixtures/demo.jsonl"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr + result.stdout in (ROOT / "README.md").read_text()
    assert not list((tmp_path / "environment").glob("lib/*/site-packages/torch"))
