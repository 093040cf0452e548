"""A few of the cases of tools/compare_exports, on few rows and a short vocabulary."""

import pytest

from compare_exports import data
from compare_exports.cases import CASES
from compare_exports.comparison import compare
from differential import models

CHOSEN = {"llamafactory": ("plain", "packed", "sampled", "history", "neat"), "swift": ("packed", "sampled", "deleted")}


@pytest.mark.parametrize("trainer", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CHOSEN])
def test_the_cache_and_the_plan_are_the_trainers_own(python_of, reference_data, tmp_path, trainer):
    data.write(tmp_path, rows=60)
    models.build(reference_data / "processors", tmp_path)
    cases = {name: (tmp_path / CASES[trainer][name][0], CASES[trainer][name][1]) for name in CHOSEN[trainer]}
    outcomes = compare(trainer, python_of(trainer), cases, tmp_path)
    assert {name: one.differences for name, one in outcomes.items()} == {name: [] for name in cases}
    assert all(one.rows and one.batches for one in outcomes.values())
