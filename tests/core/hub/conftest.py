import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.hub import Hub


@pytest.fixture
def hub():
    server = Hub()
    yield server
    server.close()


@pytest.fixture
def run(hub, here):
    """In a process of its own, since `huggingface_hub` reads its variables once."""

    def run(*arguments, program=("-m", "vllint"), **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(here / "home"), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, *program, *map(str, arguments)],
            env=inherited | own | {"VLLINT_TRACEBACK": ""} | variables,
            capture_output=True,
            text=True,
        )
        report = json.loads(done.stdout) if done.stdout.startswith("{") and "count" not in arguments else None
        return SimpleNamespace(status=done.returncode, out=done.stdout, err=done.stderr, report=report)

    return run
