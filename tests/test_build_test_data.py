"""tools/build_test_data.py, with a local repository standing in for the public ones."""

import os
import subprocess
import sys

import pytest

import build_test_data
from build_test_data import DEMO_COPIES, MODEL_COPIES, MODELS, BuildError, Repository, download
from support.install import git


@pytest.fixture
def repository(tmp_path):
    """A repository whose newest commit has changed a/wanted.json since the pinned one."""
    folder = tmp_path / "origin"
    (folder / "a").mkdir(parents=True)
    git(folder, "init", check=True)
    git(folder, "config", "uploadpack.allowFilter", "true", check=True)
    for text in ("pinned\n", "later\n"):
        for name in ("a/wanted.json", "a/unwanted.json", "wanted.json"):
            (folder / name).write_text(text)
        git(folder, "add", ".", check=True)
        git(folder, "commit", "-m", text, check=True)
    return Repository(folder.as_uri(), git(folder, "rev-parse", "HEAD~1", check=True).stdout.strip())


def run_tool(folder, models_url):
    """Run the tool with git set to read `models_url` in place of the first public repository."""
    setting = {"GIT_CONFIG_KEY_0": f"url.{models_url}.insteadOf", "GIT_CONFIG_VALUE_0": MODELS.url}
    environment = os.environ | setting | {"GIT_CONFIG_COUNT": "1", "GIT_ALLOW_PROTOCOL": "file"}
    command = [sys.executable, build_test_data.__file__, folder]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_only_the_named_files_of_the_pinned_commit_are_taken(repository, tmp_path):
    folder = download(repository, ["a/wanted.json"], tmp_path / "checkout")
    assert {path: path.read_text() for path in folder.rglob("*.json")} == {folder / "a/wanted.json": "pinned\n"}


def test_a_file_that_the_commit_lacks_is_named(repository, tmp_path):
    with pytest.raises(BuildError, match=r"has no a/gone\.json$"):
        download(repository, ["a/wanted.json", "a/gone.json"], tmp_path / "checkout")


def test_a_source_without_the_commit_is_named_and_leaves_nothing(repository, tmp_path):
    done = run_tool(tmp_path / "out/data", repository.url)
    assert done.returncode == 1 and f"error: can't get {MODELS.url} at {MODELS.commit}" in done.stderr
    assert list((tmp_path / "out").iterdir()) == []


def test_a_folder_with_files_is_left_alone(repository, tmp_path):
    done = run_tool(tmp_path / "origin/a", repository.url)
    assert done.returncode == 1 and "Name a new or empty folder" in done.stderr
    assert (tmp_path / "origin/a/wanted.json").read_text() == "later\n"


def test_the_tool_builds_each_dataset_and_setting_that_the_tests_are_given(reference_data):
    given = [path for path in reference_data.glob("real-data/**/*") if path.is_file()]
    given += reference_data.glob("checkpoints/*/*.j*")
    assert {path.relative_to(reference_data).as_posix() for path in given} == {*MODEL_COPIES, *DEMO_COPIES}
