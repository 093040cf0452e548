"""Checkpoints as they are really saved, and ones whose files disagree."""

import json
import shutil

import pytest
from transformers import AutoProcessor

from support.media import write_image
from support.processors import load
from support.rows import chat, process, tokenized, write_jsonl

ROW = chat("<image>Describe it, cafe\u0301 12345.", images=["300x200.png"], tools=[{"name": "é"}])


@pytest.fixture
def folder(tiny, tmp_path):
    write_image(tmp_path, "300x200.png")
    return shutil.copytree(tiny("qwen3-vl"), tmp_path / "model")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def separate_configs(folder):
    combined = json.loads((folder / "processor_config.json").read_text())
    (folder / "processor_config.json").unlink()
    image = combined["image_processor"] | {"processor_class": combined["processor_class"], "max_pixels": 20_000}
    (folder / "preprocessor_config.json").write_text(json.dumps(image))
    (folder / "video_preprocessor_config.json").write_text(json.dumps(combined["video_processor"]))


def template_in_json(folder):
    template = (
        (folder / "chat_template.jinja")
        .read_text()
        .replace("{{- part.text -}}", "{% generation %}{{- part.text -}}{% endgeneration %}")
    )
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))


def vocabulary_and_merges(folder):
    saved = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(saved["model"]["vocab"]))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in saved["model"]["merges"]))
    (folder / "added_tokens.json").write_text(json.dumps({t["content"]: t["id"] for t in saved["added_tokens"]}))


def no_model_config(folder):
    (folder / "config.json").unlink()


def no_normalizer_saved(folder):
    edit(folder / "tokenizer.json", lambda saved: saved.update(normalizer=None))


@pytest.mark.parametrize(
    "resave",
    [separate_configs, template_in_json, vocabulary_and_merges, no_model_config, no_normalizer_saved],
)
def test_each_saved_form(vllint, scan, folder, tmp_path, resave):
    resave(folder)
    processor = AutoProcessor.from_pretrained(folder)
    real = process(processor, ROW, tmp_path)
    (count,) = vllint("count", write_jsonl(tmp_path / "data.jsonl", [ROW]), "--model", folder).lines
    assert count["length"] == len(real["input_ids"][0])
    assert count["media"][0]["grid_thw"] == real["image_grid_thw"][0].tolist()
    assert scan([tokenized(processor, ROW, tmp_path)], model=folder).findings == []


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config["vision_config"].update(patch_size=14),
        lambda config: config["vision_config"].update(spatial_merge_size=1),
        lambda config: config.update(image_token_id=5),
    ],
)
def test_a_config_that_disagrees_is_one_finding(scan, folder, tmp_path, tiny, change):
    rows = [tokenized(load(tiny("qwen3-vl")), ROW, tmp_path)] * 3
    edit(folder / "config.json", change)
    result = scan(rows, model=folder)
    assert (result.status, result.rules) == (1, ["config-mismatch"])
    assert (result.findings[0]["row"], result.findings[0]["line"]) == (None, None)
    assert "token-drift" in result.unchecked


def test_a_tokenizer_that_lost_a_token(scan, folder):
    edit(folder / "tokenizer.json", lambda saved: saved["added_tokens"].pop())
    edit(folder / "tokenizer_config.json", lambda config: config["extra_special_tokens"].remove("<|video_pad|>"))
    assert len(AutoProcessor.from_pretrained(folder).tokenizer.encode("<|video_pad|>")) > 1
    assert scan([ROW], model=folder).rules == ["split-special-token"]


def test_a_tokenizer_told_to_split(scan, folder):
    edit(folder / "tokenizer_config.json", lambda config: config.update(split_special_tokens=True))
    assert len(AutoProcessor.from_pretrained(folder).tokenizer.encode("<|image_pad|>")) > 1
    assert scan([ROW], model=folder).rules == ["split-special-token"]


def test_a_template_runs_in_a_sandbox(vllint, folder, tmp_path):
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__[1].__subclasses__() }}")
    (count,) = vllint("count", write_jsonl(tmp_path / "data.jsonl", [chat("Hi")]), "--model", folder).lines
    assert count["length"] is None and "unsafe" in count["error"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config.json", "{", "not valid JSON"),
        ("config.json", "\ufeff{}", "byte order mark"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("processor_config.json", "{}", "no image processor"),
        ("processor_config.json", '{"image_processor": {"patch_size": 0}}', "patch_size"),
        ("tokenizer.json", '{"model": 3}', "malformed"),
    ],
)
def test_a_broken_folder_gets_one_line(scan, folder, name, content, words):
    (folder / name).write_text(content)
    result = scan([ROW], model=folder)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert words in result.err
