"""A later scan holds an export against its record."""

import json
import os
import shutil
from pathlib import Path

import pytest

from released.models import write_model
from support.exports import CONFIG, ENTRY, IMAGE, ROWS, configure, write_project
from support.media import image_bytes
from support.rows import write_jsonl
from vllint.measure.trainer import export_record as cache_record

BOTH = pytest.mark.parametrize("trainer", ["llamafactory", "swift"])
RECORD = Path("cache", cache_record.FILE)


@pytest.fixture
def exported(vllint, here):
    """A project that trains on its export."""

    def make(trainer, **changes):
        write_project(trainer, **changes)
        assert vllint("export", *CONFIG, "-o", "cache").status == 0
        swift = {"cached_dataset": "cache/train", "dataset": None}
        configure(**swift if trainer == "swift" else {"tokenized_path": "cache"})

    return make


@pytest.fixture
def staleness(vllint):
    """What the rule finds, or why it can't tell."""

    def scan(*arguments):
        result = vllint("scan", *(arguments or CONFIG), "--format", "json")
        found = [f"{one['severity']}: {one['message']}" for one in result.findings if one["rule"] == "stale-cache"]
        return " ".join(found or (f"unknown: {why}" for rule, why in result.unchecked.items() if rule == "stale-cache"))

    return scan


@BOTH
def test_a_fresh_one_passes_even_when_it_is_moved(vllint, exported, here, monkeypatch, tmp_path_factory, trainer):
    exported(trainer)
    assert vllint("scan", *CONFIG, "--strict").status == 0
    copy = shutil.copytree(here, tmp_path_factory.mktemp("other") / "project", copy_function=shutil.copy)
    write_jsonl(Path("data/a.jsonl"), ROWS[:1])
    monkeypatch.chdir(copy)
    assert vllint("scan", *CONFIG, "--strict").status == 0


@BOTH
def test_an_edit_of_the_same_size(exported, staleness, trainer):
    exported(trainer)
    path = Path("data/a.jsonl")
    path.write_text(path.read_text().replace("cat", "dog"))
    os.utime(path, (1, 1))
    assert staleness().startswith("error") and "data/a.jsonl" in staleness()


@pytest.mark.parametrize(
    ("trainer", "changes", "named"),
    [
        ("llamafactory", {"cutoff_len": 52}, "cutoff_len"),
        ("llamafactory", {"image_max_pixels": 4000}, "image_max_pixels"),
        ("llamafactory", {"default_system": "Look."}, "default_system"),
        ("llamafactory", {"train_on_prompt": True}, "train_on_prompt"),
        ("llamafactory", {"neat_packing": True}, "neat_packing"),
        ("llamafactory", {"dataset": "a,b"}, "dataset"),
        ("llamafactory", {"max_samples": 5}, "max_samples"),
        ("llamafactory", {"val_size": 0.5}, "val_size"),
        ("llamafactory", {"learning_rate": 1.0, "seed": 1, "cutoff_len": 4096, "video_fps": 1, "packing": False}, None),
        ("swift", {"system": "Look at it."}, "stored length is wrong in 12 rows"),
        ("swift", {"max_pixels": 4000}, "max_pixels"),
        ("swift", {"learning_rate": 1.0, "max_length": 650, "packing": True, "attn_impl": "flash_attn"}, None),
    ],
)
def test_a_changed_config(exported, staleness, trainer, changes, named):
    exported(trainer)
    configure(**changes)
    found = staleness()
    assert (found.startswith("error") and named in found) if named else not found


def test_a_changed_entry(exported, staleness):
    exported("llamafactory")
    entry = ENTRY | {"file_name": "a.jsonl", "num_samples": 4}
    Path("data/dataset_info.json").write_text(json.dumps({"a": entry}))
    assert "num_samples" in staleness()


def test_another_model(exported, staleness):
    exported("llamafactory")
    write_model("qwen2", Path("other"))
    configure(model_name_or_path="other")
    assert "qwen2.5-vl" in staleness()


@BOTH
def test_a_resized_image_is_an_error(vllint, exported, trainer):
    exported(trainer)
    Path(IMAGE).write_bytes(image_bytes(200, 200))
    assert vllint("scan", *CONFIG).status == 1


def test_rows_that_a_higher_limit_would_keep(exported, staleness):
    exported("swift", max_length=52)
    assert not staleness()
    configure(max_length=600)
    assert "lacks the rows" in staleness()


def test_an_export_beside_its_source(exported, staleness):
    exported("swift")
    configure(dataset=["data/a.jsonl"])
    assert staleness().startswith("warning") and "twice" in staleness()


def test_a_source_that_is_not_here(exported, staleness):
    exported("swift")
    shutil.rmtree("data")
    assert staleness().startswith("unknown")


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"format": 2}, "later vllint"),
        ({"format": None}, "damaged"),
        ({"inputs": 3}, "damaged"),
        ({"settings": []}, "damaged"),
        ({"outputs": [1]}, "damaged"),
        ({"a field of a later release": 1}, None),
    ],
)
def test_a_record_that_is_not_of_this_format(exported, staleness, changes, outcome):
    exported("llamafactory")
    RECORD.write_text(json.dumps(json.loads(RECORD.read_text()) | changes))
    found = staleness()
    assert (found.startswith("unknown") and outcome in found) if outcome else not found


def test_a_stored_record_of_format_1_still_holds(exported, staleness):
    exported("llamafactory")
    shutil.copy(Path(__file__).with_name("record-1.json"), RECORD)
    assert not staleness()
    write_jsonl(Path("data/a.jsonl"), ROWS[1:])
    assert staleness().startswith("error")


def test_a_length_column_only_spoils_the_grouping(vllint, here, staleness):
    write_project("hf")
    assert vllint("export", "data/a.jsonl", "--model", "model", "-o", "copy").status == 0
    assert not staleness("copy", "--model", "model")
    assert staleness("copy", "--model", "model", "--max-pixels", 4000).startswith("warning")


def test_a_system_prompt_from_the_environment_is_recorded_as_a_digest(vllint, here, staleness, monkeypatch):
    write_project("swift")
    start = 'swift sft --model ./model --max_length 4096 --system "key $HELD"'
    Path("train.sh").write_text(f"{start} --dataset data/a.jsonl")
    monkeypatch.setenv("HELD", "SECRET")
    assert vllint("export", "--train-config", "train.sh", "-o", "cache").status == 0
    assert "SECRET" not in RECORD.read_text()
    Path("train.sh").write_text(f"{start} --cached_dataset cache/train")
    assert staleness("--train-config", "train.sh") == ""
    monkeypatch.setenv("HELD", "A SECRET that is several tokens longer")
    found = staleness("--train-config", "train.sh")
    assert "system was" in found and "SECRET" not in found


def test_a_system_prompt_from_the_scripts_own_variable_is_recorded_as_it_is(vllint, here):
    write_project("swift")
    Path("train.sh").write_text('S="Be brief."\nswift sft --model ./model --dataset data/a.jsonl --system "$S"')
    assert vllint("export", "--train-config", "train.sh", "-o", "cache").status == 0
    assert json.loads(RECORD.read_text())["settings"]["system"] == "Be brief."
