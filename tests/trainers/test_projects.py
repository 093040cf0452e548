"""vllint against what the real trainers made of whole seeded projects. tools/differential makes the recordings."""

import pytest

from differential import models
from differential.comparison import RECORDINGS, disagreement, recorded
from differential.project import Project

PARTS = 4


@pytest.fixture(scope="module")
def model_folders(reference_data, tmp_path_factory):
    return models.build(reference_data / "processors", tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("trainer", sorted(path.name.partition(".")[0] for path in RECORDINGS.glob("*.xz")))
def test_no_green_fails_and_no_sound_project_is_red(trainer, part, model_folders, tmp_path):
    entries, withheld, wrong = recorded(trainer)[part::PARTS], 0, []
    for entry in entries:
        project, folder = Project.of(entry["project"]), tmp_path / str(entry["seed"])
        project.write(folder, model_folders)
        names, fault = disagreement(project, entry["outcome"], folder)
        withheld += names.endswith("withheld")
        wrong += [f"seed {entry['seed']} {fault}"] if fault else []
    assert not wrong, "\n".join(wrong)
    assert withheld < len(entries) / 10  # or saying nothing would pass
