"""The checkout's root, and helpers to install the package as a user would."""

import shutil
import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, text=True, **options)


def snapshot_repository(folder):
    """A git repository of the package as it stands, committed or not."""
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".pre-commit-hooks.yaml", "action.yml"):
        shutil.copy(ROOT / name, folder)
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        git(folder, *command, check=True)
    return folder


def empty_environment(folder):
    venv.create(folder, with_pip=True)
    return folder / "bin"
