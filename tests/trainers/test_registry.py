"""The table of trainers, and their options."""

import pickle
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from support.rows import write_jsonl
from vllint.measure.trainer.options import Concealed
from vllint.measure.trainer.registry import TRAINERS, trainer_class


@pytest.mark.parametrize("name", TRAINERS)
def test_each_import_name_leads_somewhere(name):
    trainer = trainer_class(name)
    assert trainer.name == name and trainer.title.endswith(trainer.version)
    assert all(callable(resolve_name(part)) for part in (trainer.exporter, trainer.project_writer) if part)


def test_a_scan_imports_only_its_own_trainer(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [{"question": "Well?", "answer": "Yes."}])
    code = "import sys, vllint; vllint.scan(sys.argv[1], jobs=1); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, data], capture_output=True, text=True).stdout.split()
    assert [name for name in modules if name.startswith("vllint.trainers.")] == ["vllint.trainers.hf"]


def test_options_reach_a_worker():
    pairs = (("strict", False), ("FPS", 1.0), ("system", Concealed.of("$TEXT", "Be brief.")), ("strict", True))
    build = trainer_class("swift").options_class.of
    options = build(pickle.loads(pickle.dumps(pairs)))
    assert (options.strict, options.system, options.environment) == (True, "Be brief.", {"FPS": 1.0})
    assert {pickle.loads(pickle.dumps(options))} == {build(pairs)}


def test_an_option_that_is_not_declared_is_refused():
    with pytest.raises(TypeError, match="stirct"):
        trainer_class("swift").options_class.of((("stirct", True),))
