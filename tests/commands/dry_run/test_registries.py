"""The lists of each trainer's options and templates are those that the installed trainer gives."""

import json
import subprocess
from importlib.resources import files

import pytest

from support.install import ROOT


@pytest.mark.parametrize(
    "trainer",
    [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("llamafactory", "swift", "trl", "verl")],
)
def test_the_registry_is_the_trainers_own(trainer, python_of):
    program = ROOT / f"tools/trainer_registry/{trainer}_names.py"
    printed = subprocess.run([python_of(trainer), program], capture_output=True, text=True, check=True).stdout
    stored = files(f"vllint.trainers.{trainer}").joinpath("registry.json").read_text()
    assert json.loads(printed[printed.index("{\n") :]) == json.loads(stored)
