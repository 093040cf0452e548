import importlib.util
import os
import sys
from pathlib import Path

import pytest

from released.models import write_model
from support.install import ROOT
from support.media import write_image


@pytest.fixture
def project(here):
    """The working directory, with a small model folder and an image."""
    write_model("qwen2.5", here / "model")
    write_image(here, "64x64.png")
    return here


@pytest.fixture
def dry_run(vllint):
    def run(*arguments, python=sys.executable):
        return vllint("dry-run", *arguments, "--python", python, "--format", "json")

    return run


@pytest.fixture
def wrapper(tmp_path):
    """A shell script that stands where an interpreter should."""

    def write(body):
        (path := tmp_path / "python.sh").write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture(scope="session")
def python_of(reference_data):
    if "VLLINT_TEST_TRAINERS" not in os.environ:
        pytest.skip("VLLINT_TEST_TRAINERS is not set")
    spec = importlib.util.spec_from_file_location("environments", ROOT / "tools/record_trainers/environments.py")
    spec.loader.exec_module(environments := importlib.util.module_from_spec(spec))
    return lambda name: environments.prepare(Path(os.environ["VLLINT_TEST_TRAINERS"]), name)
