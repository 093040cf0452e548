"""A command replaces only what it wrote itself, for this input, and that nobody has changed since."""

import errno
import os
import random
import shutil
from pathlib import Path

import pytest

from released.models import write_model
from support.containers import CONTAINERS
from support.media import write_image
from support.projects import BAD, GOOD, MISSPELT, llamafactory_project, write
from support.rows import chat, read_jsonl


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".vllint-written.json")
    return {path: path.read_bytes() for path in found}


@pytest.fixture
def stages(vllint, here):
    """Two ms-swift projects whose datasets have one file name. Gives a function that repairs one."""
    write_image(here, "64x64.png")
    for stage in "12":
        write(f"v{stage}/train.jsonl", [chat(f"<image>Stage {stage}", images=["64x64.png"]), MISSPELT])
        Path(f"stage{stage}.yaml").write_text(f"model: qwen2.5-vl\ndataset: v{stage}/train.jsonl\nmax_length: 900\n")
    return lambda stage: vllint("fix", "--train-config", f"stage{stage}.yaml", "--output", "fixed")


def test_a_second_project_does_not_replace_the_data_of_the_first(stages):
    assert stages(1).status == 0
    before, result = files("fixed"), stages(2)
    assert result.status == 2 and "was written by fix from ../stage1.yaml" in result.err and files("fixed") == before


def test_the_same_project_is_written_again_even_after_a_move(stages, here, monkeypatch):
    stages(1)
    write("v1/train.jsonl", [GOOD])
    monkeypatch.chdir(shutil.copytree(here, here.with_name(f"{here.name}-moved")))
    assert stages(1).status == 0 and read_jsonl(Path("fixed/train.jsonl")) == [GOOD]


@pytest.mark.parametrize("name", ["train.jsonl", "stage1.yaml"])
@pytest.mark.parametrize("was_written", [True, False])
def test_what_the_user_wrote_or_changed_stays(stages, name, was_written):
    Path("fixed").mkdir()
    if was_written:
        stages(1)
    with Path("fixed", name).open("a") as file:
        file.write("# mine\n")
    before = files("fixed")
    assert stages(1).status == 2 and files("fixed") == before


def test_two_projects_share_an_equal_file_and_then_neither_changes_it(stages):
    Path("stage2.yaml").write_text(Path("stage1.yaml").read_text())
    assert stages(1).status == stages(2).status == 0
    write("v1/train.jsonl", [GOOD])
    assert "stage2.yaml" in stages(1).err and len(read_jsonl(Path("fixed/train.jsonl"))) == 2


def test_a_folder_of_shards_holds_nothing_but_its_shards(vllint, stages):
    def fix(folder):
        return vllint("fix", folder, "-m", "qwen2.5-vl", "--media-root", ".", "--output", "out").status

    assert fix("v1") == 0 and [path.name for path in Path("out").iterdir()] == ["train.jsonl"]
    assert fix("v2") == 2
    write("v1/train.jsonl", [GOOD])
    assert fix("v1") == 0 and read_jsonl(Path("out/train.jsonl")) == [GOOD]


def test_a_shard_that_an_earlier_fix_left_is_named(vllint, stages):
    arguments = ("fix", "v1", "--media-root", ".", "--output", "out")
    assert "other file" not in vllint(*arguments).err
    Path("v1/train.jsonl").rename("v1/renamed.jsonl")
    assert "such as out/train.jsonl" in vllint(*arguments).err and Path("out/train.jsonl").exists()


def test_a_file_that_is_named_in_full_is_replaced(vllint, stages):
    Path("out.jsonl").write_text("old")
    assert vllint("fix", "v1/train.jsonl", "--media-root", ".", "-o", "out.jsonl").status == 0
    assert len(read_jsonl(Path("out.jsonl"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_pairs_of_commands_change_only_their_own_bytes(vllint, stages, seed):
    write_model("qwen2.5", Path("model"))
    commands = []
    for stage in "12":
        write(f"v{stage}/train.jsonl", [chat(f"<image>Stage {stage}", images=["64x64.png"])])
        config = ("--train-config", f"stage{stage}.yaml", "-m", "./model")
        paths = (f"v{stage}/train.jsonl", "--media-root", ".", "-m", "./model")
        commands += [(command, *inputs, "-o", "out/") for command in ("fix", "export") for inputs in (config, paths)]
    chance = random.Random(seed)
    first = chance.choice(commands)
    second = chance.choice([first, chance.choice(commands), chance.choice(commands)])
    assert vllint(*first).status == 0
    own = files("out")
    edited = chance.choice([None, None, chance.choice(sorted(own)), chance.choice(sorted(own)).parent / "notes.txt"])
    if edited:
        with edited.open("ab") as file:
            file.write(b"\n")
    for stage in "12":
        write(f"v{stage}/train.jsonl", [chat(f"<image>New {stage}", images=["64x64.png"])] * 2)
    before, status = files("out"), vllint(*second).status
    kept = {path: data for path, data in before.items() if first != second or path == edited}
    assert files("out").items() >= kept.items()
    assert status == 0 or files("out") == before
    assert status == 0 or first != second or edited


class TestAConfigsOutput:
    @pytest.fixture(autouse=True)
    def data(self, here):
        write("download/d.jsonl", [chat("Hi")])
        Path("notes.txt").write_text("mine")

    @pytest.mark.parametrize("target", ["../notes.txt", "../new.txt"])
    @pytest.mark.parametrize("inside", [False, True])
    def test_never_leads_out_of_its_folder(self, vllint, here, monkeypatch, target, inside):
        Path("download/vllint.toml").write_text(f'output = "{target}"')
        before = files(here)
        monkeypatch.chdir("download" if inside else ".")
        result = vllint("scan", here / "download/d.jsonl")
        assert "can't set output" in result.err and "No errors" in result.out and files(here) == before

    def test_replaces_only_its_own_report(self, vllint):
        Path("vllint.toml").write_text('output = "notes.txt"')
        assert vllint("scan", "download").status == 2 and Path("notes.txt").read_text() == "mine"
        Path("notes.txt").unlink()
        for rows in (1, 2):
            write("download/d.jsonl", [chat("Hi")] * rows)
            assert vllint("scan", "download").status == 0 and f"Checked {rows} row" in Path("notes.txt").read_text()

    def test_a_download_opens_no_connection(self, vllint):
        Path("download/vllint.toml").write_text("allow-remote = true")
        write("download/d.jsonl", [chat("<image>Hi", images=["http://127.0.0.1:1/a.png"])])
        assert "only with --allow-remote" in vllint("scan", "download/d.jsonl").out


class TestNothingIsPutWhereTheTrainerLoadsIt:
    @pytest.mark.parametrize(
        "arguments",
        [
            ("fix", "--in-place", "--quarantine", "data/shards/bad/"),
            ("fix", "data/a/train.jsonl", "--in-place", "--quarantine", "data/shards/bad.jsonl"),
            ("fix", "data/a/train.jsonl", "-o", "data/shards/2.jsonl"),
            ("scan", "-o", "data/shards/report.json"),
            ("scan", "--write-baseline", "data/shards/known.json"),
        ],
    )
    def test_a_folder_of_the_config(self, vllint, here, arguments):
        llamafactory_project("qwen2.5-vl")
        before, result = files("."), vllint(*arguments, "--train-config", "train.yaml")
        assert result.status == 2 and "inside the dataset shards" in result.err and files(".") == before

    @pytest.mark.parametrize(("name", "status"), [("data/bad.jsonl", 2), ("data/aside/bad.jsonl", 0)])
    def test_a_pattern_of_the_config(self, vllint, here, name, status):
        write("data/0.jsonl", [chat("Hi"), chat("Hi"), "{broken"])
        Path("data/aside").mkdir()
        entry = "{path: json, data_files: data/*.jsonl}"
        Path("train.yaml").write_text(f"model_name_or_path: qwen2.5-vl\ndatasets: [{entry}]\n")
        assert vllint("fix", "--train-config", "train.yaml", "--in-place", "--quarantine", name).status == status

    def test_a_folder_that_is_named(self, vllint, here):
        write("data/0.jsonl", [chat("Hi"), BAD])
        assert vllint("fix", "data", "--in-place", "--quarantine", "data/bad.jsonl").status == 2
        assert vllint("fix", ".", "--in-place", "--quarantine", "bad.jsonl").status == 0

    @pytest.mark.parametrize("target", ["train.yaml", "data/dataset_info.json", "data/val.json"])
    @pytest.mark.parametrize("command", ["scan", "fix"])
    def test_nor_over_a_file_of_the_project(self, vllint, here, command, target):
        llamafactory_project("qwen2.5-vl")
        before = files(".")
        assert vllint(command, "data/a/train.jsonl", "--train-config", "train.yaml", "-o", target).status == 2
        assert files(".") == before

    def test_nor_over_a_meta_file_or_a_saved_datasets_own(self, vllint, here):
        write("a.jsonl", [chat("Hi")])
        Path("meta.json").write_text('{"a": {"root": ".", "annotation": "a.jsonl"}}')
        CONTAINERS["splits"][0]([chat("Hi")] * 2, Path("saved"))
        assert vllint("scan", "meta.json", "-o", "meta.json").status == 2
        assert vllint("scan", "saved", "-o", "saved/dataset_dict.json").status == 2


def test_a_project_is_written_where_links_cant_be_made(vllint, here, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "A required privilege is not held by the client")

    write("data/train.jsonl", [chat("Hi")])
    Path("data/README.md").write_text("A card")
    Path("train.yaml").write_text("model_name_or_path: qwen2.5-vl\ndataset_name: ./data\n")
    monkeypatch.setattr(os, "symlink", refuse)
    assert vllint("fix", "--train-config", "train.yaml", "-o", "fixed").status == 0
    assert Path("fixed/data/README.md").read_text() == "A card"


def test_paths_on_another_drive(vllint, stages, monkeypatch):
    def relpath(path, start="."):
        if ("fixed" in os.path.abspath(path)) != ("fixed" in os.path.abspath(start)):
            raise ValueError("path is on mount 'D:', start on mount 'C:'")
        return real(path, start)

    real = os.path.relpath
    monkeypatch.setattr(os.path, "relpath", relpath)
    assert stages(1).status == stages(1).status == 0
    assert vllint("scan", "v1", "--media-root", ".", "--write-baseline", "fixed/known.json").status == 0
