"""`fix --train-config --output`. tests/commands/dry_run/test_fixed_project.py gives the result to the real trainers."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from support.containers import CONTAINERS
from support.media import write_image
from support.projects import BAD, GOOD, llamafactory_project, swift_project, write
from support.rows import read_jsonl
from vllint.commands.fix.project.config_text import edited, with_changes

pytestmark = pytest.mark.slow
ASIDE = ("--quarantine", "set-aside")


@pytest.fixture
def fix(vllint, here):
    def run(*flags, config="train.yaml", output="fixed"):
        return vllint("fix", "--train-config", config, "-m", "qwen2.5-vl", "--output", output, *flags)

    return run


@pytest.fixture
def trained(vllint):
    """The files and rows that a scan of the new config finds, with no error."""

    def run(config="fixed/train.yaml"):
        result = vllint("scan", "--train-config", config, "-m", "qwen2.5-vl", "--format", "json")
        assert (result.status, result.errors) == (0, [])
        return result.json["summary"]["files"], result.json["summary"]["trained_rows"]

    return run


def files(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def settings(path="fixed/train.yaml"):
    return yaml.safe_load(Path(path).read_text())


def test_llamafactory(fix, trained):
    llamafactory_project("model")
    before = files()
    result = fix(*ASIDE)
    assert result.status == 0 and result.out.endswith("\n  llamafactory-cli train fixed/train.yaml\n")
    assert files().items() >= before.items() and trained() == (5, 10)
    lines = Path("fixed/train.yaml").read_text().splitlines()
    assert [line for line in lines if line not in ("dataset_dir: fixed", "media_dir: data")] == (
        before["train.yaml"].decode().splitlines()
    )
    aside = ["a/train.jsonl", "b/train.jsonl", "shards/1.parquet"]
    assert set(files("set-aside")) == {name + ending for name in aside for ending in ("", ".reasons.jsonl")}
    assert read_jsonl(Path("set-aside/a/train.jsonl")) == [BAD]
    info = json.loads(Path("fixed/dataset_info.json").read_text())
    assert Path("fixed", info["unused"]["file_name"]).samefile("data/unused.jsonl")
    assert info["remote"] == {"hf_hub_url": "some/name"}


def test_swift_keeps_sample_sizes_and_remote_datasets(fix, trained):
    swift_project("model", "some/name#5")
    Path("vllint.toml").write_text('exclude = ["some/name"]')
    result = fix(*ASIDE, "--format", "json")
    assert result.json["summary"]["train_command"] == "swift sft fixed/train.yaml" in result.err
    assert settings()["dataset"] == ["fixed/a.jsonl#2", "fixed/b.json", "some/name#5"]
    assert settings()["val_dataset"] == "fixed/val.jsonl" and trained()[0] == 3
    assert "# the main one" in Path("fixed/train.yaml").read_text()


def test_two_entries_with_one_file_share_its_copy(fix, trained):
    swift_project("model", "./a.jsonl", "link.jsonl")
    Path("link.jsonl").symlink_to("a.jsonl")
    assert fix(*ASIDE).status == 0 and trained()
    assert settings()["dataset"][2:] == ["fixed/a.jsonl"] * 2


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("dataset_name: d", {"dataset_name": "fixed/d"}),
        (
            "datasets:\n- path: json\n  data_files: {train: [d/train-0.jsonl], test: d/test.jsonl}",
            {"datasets": [{"path": "json", "data_files": {"train": ["fixed/train-0.jsonl"], "test": "d/test.jsonl"}}]},
        ),
    ],
)
def test_trl(fix, trained, given, wanted):
    text, broken = (
        {"messages": [{"role": role, "content": "Hi"} for role in ("user", "assistant")]},
        "{",
    )
    write("d/train-0.jsonl", [text, broken])
    write("d/test.jsonl", [text])
    Path("d/README.md").write_text("A card")
    Path("train.yaml").write_text(f"model_name_or_path: model\n{given}\n")
    assert fix(*ASIDE).out.endswith("trl sft --config fixed/train.yaml\n") and trained()
    assert settings() == {"model_name_or_path": "model"} | wanted
    assert "dataset_name" not in given or Path("fixed/d/README.md").read_text() == "A card"


def test_verl(fix, trained, here):
    write_image(here, "64x64.png")
    rows = [{"prompt": row["messages"][:1], "images": row["images"]} for row in (GOOD, BAD)]
    write("a.parquet", rows)
    write("b.parquet", rows[:1])
    Path("train.yaml").write_text("data:\n  train_files: [a.parquet]\n  val_files: b.parquet\n  max_prompt_length: 512")
    assert f"verl.trainer.main_ppo --config-path={here}/fixed --config-name=train.yaml" in fix(*ASIDE).out
    assert trained() == (2, 2)


def test_a_row_that_moves_up_under_max_samples_is_checked(fix, trained):
    llamafactory_project("model", dataset="a", eval_dataset=None, max_samples=2)
    write("data/a/train.jsonl", [GOOD, BAD, BAD, GOOD, BAD])
    assert "train on 2 of 2 rows" in fix(*ASIDE).out and trained() == (1, 2)
    assert read_jsonl(Path("fixed/train.jsonl")) == [GOOD, GOOD] and read_jsonl(Path("set-aside")) == [BAD] * 3


@pytest.mark.parametrize("is_filled", [True, False])
def test_no_cache_of_the_old_rows_is_used(fix, trained, is_filled):
    llamafactory_project("model", tokenized_path="cache")
    Path("fixed/tokenized-1").mkdir(parents=True)
    if is_filled:
        CONTAINERS["splits"][0]([{"input_ids": [1, 2], "labels": [1, 2]}] * 2, Path("cache"))
    assert fix(*ASIDE).status == 0 and trained() == (5, 10)
    assert settings()["tokenized_path"] == "fixed/tokenized-2"


def test_a_cache_without_its_datasets_is_repaired_itself(fix, trained):
    CONTAINERS["splits"][0]([{"input_ids": [1, 2], "labels": [1, 2]}] * 2, Path("cache"))
    Path("train.yaml").write_text("stage: sft\ntemplate: qwen2_vl\ntokenized_path: cache\n")
    assert fix().status == 0 and trained() and settings()["tokenized_path"] == "fixed"


def test_a_media_root_goes_into_the_config(fix, trained):
    swift_project("model")
    Path("pictures").mkdir()
    Path("64x64.png").rename("pictures/64x64.png")
    assert fix(*ASIDE, "--media-root", "pictures").status == 0 and trained()


def test_from_another_folder_every_path_still_leads_to_its_file(fix, trained, here, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    llamafactory_project("model", deepspeed="zero.json")
    Path("zero.json").write_text("{}")
    monkeypatch.chdir(here)
    assert fix(*ASIDE, config="project/train.yaml").status == 0 and trained() == (5, 10)
    assert settings()["deepspeed"] == "./project/zero.json"


def test_a_repaired_project_can_be_repaired_without_depending_on_it(fix, trained):
    llamafactory_project("model")
    fix(*ASIDE)
    assert fix(*ASIDE, config="fixed/train.yaml", output="again").status == 0
    shutil.rmtree("fixed")
    assert trained("again/train.yaml") == (5, 10)
    assert Path("again", json.loads(Path("again/dataset_info.json").read_text())["unused"]["file_name"]).exists()


def test_settings_for_a_path_that_miss_its_copy_get_a_notice(fix):
    llamafactory_project("model")
    Path("vllint.toml").write_text('per-file-ignores = {"data/a" = ["missing-media"]}')
    assert "vllint.toml sets ignore for data/a/train.jsonl but not for fixed/a/train.jsonl" in fix(*ASIDE).err


def test_named_files_of_several_forms_take_a_folder_for_their_quarantines(fix):
    swift_project("model")
    assert fix("a.jsonl", "b.json", "--quarantine", "aside/").status == 0
    assert json.loads(Path("aside/b.json").read_text()) == [BAD] and Path("aside/a.jsonl").read_text() == "{broken\n"


@pytest.mark.parametrize("space", ["", "\r\n\t"])
def test_a_json_config_keeps_its_spelling(tmp_path, space):
    (path := tmp_path / "train.json").write_bytes(f'{{{space}"a": [ "x","y" ], "rate": 1e-5}}'.encode())
    new = edited(str(path), {("a", 1): "z", ("ENV", "ROOT"): "r"}).decode()
    assert new == f'{{{space}"ENV": {{"ROOT": "r"}},{space or " "}"a": [ "x","z" ], "rate": 1e-5}}'


def test_while_errors_remain_no_command_is_given(fix):
    llamafactory_project("model")
    result = fix()
    assert result.status == 1 and "llamafactory-cli" not in result.out and "errors remain" in result.err


@pytest.mark.parametrize(
    ("changes", "flags", "said"),
    [
        ({"mask_history": True, "train_on_prompt": True}, ASIDE, "invalid-config stands"),
        ({"dataset": "a,unused"}, ASIDE, "every row of data/unused.jsonl"),
        ({}, ("-o", "."), "would overwrite train.yaml"),
        ({}, ("-o", "data/shards/fixed"), "inside the dataset"),
        ({}, ("--quarantine", "fixed"), "would overwrite fixed/"),
        ({}, ("--quarantine", "fixed/shards"), "would be trained on as part of fixed/shards"),
        ({"dataset": "a"}, ("-o", "data/b"), "would change the dataset data/b/train.jsonl"),
        ({"dataset": "a"}, ("-o", "data/shards"), "would change the dataset data/shards"),
        ({}, ("--quarantine", "data"), "would overwrite data/"),
        ({}, ("--quarantine", "aside.jsonl"), "name a folder"),
        ({}, ("--report", "train.yaml"), "would overwrite train.yaml"),
    ],
)
def test_a_refusal_writes_nothing(fix, changes, flags, said):
    llamafactory_project("model", **changes)
    before = sorted(Path().rglob("*")), files()
    result = fix(*flags)
    assert result.status == 2 and said in result.err and (sorted(Path().rglob("*")), files()) == before


def test_a_shard_left_by_an_earlier_run_is_refused(fix):
    llamafactory_project("model")
    fix()
    assert fix(*ASIDE).status == 0
    Path("data/shards/0.parquet").unlink()
    assert "fixed/shards/0.parquet would be trained on too" in fix().err


def test_the_config_appears_only_after_all_that_it_names(fix, monkeypatch):
    llamafactory_project("model")
    rename = os.replace

    def failing(old, new):
        if new.endswith("dataset_info.json"):
            raise OSError(28, "No space left on device")
        rename(old, new)

    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", failing)
        assert fix(*ASIDE).status == 2 and not Path("fixed/train.yaml").exists()
    assert fix(*ASIDE).status == 0 and not [name for name in files() if name.endswith((".tmp", ".unfinished"))]


def test_one_dataset_still_goes_to_a_named_file(fix):
    llamafactory_project("model", dataset="a", eval_dataset=None)
    assert fix("--quarantine", "aside.jsonl", output="a.jsonl").status == 0
    assert read_jsonl(Path("a.jsonl")) == [GOOD] * 2


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("\ufeffa: x  # note\r\ndata:\r\n  b: 'y'\r\n", {("a",): "1e3", ("data", "c"): "é, #1"}),
        ("a: &one x  # note\nb: *one\nc: .inf\n", {("a",): "z"}),
        ("a: &list\n- x  # note\n- y\nb: *list\n", {("a", 0): "z"}),
        ("a:\n- x*  # note\nb: 1\n", {("a",): ["x1", "x2"]}),
        ("base: &base {a: x}  # note\n<<: *base\n", {("a",): "z"}),
        ("a: >-\n  x\nENV:\nb: 1  # note", {("a",): "z", ("ENV", "ROOT"): "true"}),
        ("---\n{a: [x, y]}  # note\n...\n", {("a", 1): "z,1", ("b",): "w"}),
    ],
)
def test_only_the_named_values_of_a_config_change(tmp_path, text, changes):
    (path := tmp_path / "train.yaml").write_bytes(text.encode())
    new = edited(str(path), changes).decode()
    assert yaml.safe_load(new) == with_changes(yaml.safe_load(text), changes) != yaml.safe_load(text)
    assert (
        "  # note" in new
        and new.count("\ufeff") == text.count("\ufeff")
        and ("\r" not in text or new.count("\r\n") == new.count("\n"))
    )
