"""`check_batch` runs inside the trainer, so vllint must install beside each one without changing its version."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.install import ROOT

TRAINERS = (
    "llamafactory==0.9.5", "ms-swift==4.6.0", "trl==1.20.0", "verl==0.9.1", "unsloth==2026.10.9", "axolotl==0.19.0",
)  # fmt: skip


def conflict(trainer):
    """What the resolver says against installing both. Nothing is installed."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", ROOT / "pyproject.toml", "-"]
    command += ["--extra=torch", "--extra=ray", "--extra=s3", "--python-version=3.12", "--python-platform=linux"]
    result = subprocess.run(command, input=trainer, capture_output=True, text=True)
    return result.stderr if result.returncode else None


@pytest.mark.slow
def test_vllint_resolves_with_each_trainer():
    if os.environ.get("VLLINT_TEST_HUB") != "1":
        pytest.skip("VLLINT_TEST_HUB is not 1")
    pytest.importorskip("uv")
    with ThreadPoolExecutor(len(TRAINERS)) as pool:
        conflicts = dict(zip(TRAINERS, pool.map(conflict, TRAINERS), strict=True))
    assert conflicts == dict.fromkeys(TRAINERS)
