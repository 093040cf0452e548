"""Projects with ordinary slips, against what the real Unsloth, Axolotl and EasyR1 made of them."""

import json
from pathlib import Path

import pytest

from record_trainers import cases, slips
from vllint.core.settings import flag

# It withholds its verdict on these, and says why.
UNDECIDED = {("unsloth", "responses only, long question")}  # a preset has no vocabulary


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    cases.write_media(folder := tmp_path_factory.mktemp("media"))
    return folder


@pytest.mark.parametrize(
    ("trainer", "name"), [(trainer, name) for trainer, projects in slips.PROJECTS.items() for name in projects]
)
def test_a_scan_passes_only_what_trains_intact(vllint, here, media, trainer, name):
    project = slips.PROJECTS[trainer][name]
    outcome = json.loads((Path(__file__).parent / f"recordings/slips/{trainer}.json").read_text())[name]
    slips.write(trainer, project, project.family, media)
    arguments = ["--train-config", "train.yaml"]
    if trainer == "unsloth":
        arguments = [project.file, "--trainer", trainer, "--model", project.family]
        for key, value in project.changes.items():
            arguments += [flag(key.replace("seq_", "")), *[str(value)] * (value is not True)]
    result = vllint("scan", *arguments, "--format", "json")
    if (trainer, name) in UNDECIDED:
        assert result.status == 0 and "truncated-answer" in result.unchecked
    else:
        assert bool(result.status) == (outcome != "intact"), (outcome, result.out and result.findings, result.err)
