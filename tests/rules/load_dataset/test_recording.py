"""vllint against what the real `load_dataset` did with seeded datasets. tools/record_loading makes the recording."""

import json
from pathlib import Path

import pytest

from record_loading.predicted_loading import prediction

RECORDING = json.loads(Path(__file__).with_name("recording.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("trainer", RECORDING)
def test_each_dataset_fails_changes_or_loads_as_it_really_did(trainer, tmp_path):
    real = dict(enumerate(RECORDING[trainer]["outcomes"], RECORDING[trainer]["start"]))
    assert set(real.values()) == set("FC.")
    predicted = {}
    for seed in real:
        (folder := tmp_path / str(seed)).mkdir()
        predicted[seed], _ = prediction(seed, trainer, folder)
    assert predicted == real
