import json
import subprocess
import sys

import pytest

from support.media import write_image, write_video
from support.processors import FAMILIES, load
from support.rows import chat, process, tokenized, write_jsonl

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "torchcodec"]))
from vllint.cli import main
main()
"""
IMPORTS = """
import sys
from vllint import cli
for command in ("scan", "count"):
    assert cli.run([command, *sys.argv[1:]]) == 0
assert not {"torch", "transformers", "datasets"} & set(sys.modules)
"""


@pytest.fixture
def rows(tmp_path):
    images = [write_image(tmp_path, "300x200.jpg"), write_image(tmp_path, "20x90.png")]
    return [
        chat("<image>and<image>", images=images),
        chat("No media."),
        chat("<video>", videos=[write_video(tmp_path / "clip.mp4", 25)]),
    ]


def test_the_engines_give_the_same_counts(vllint, tmp_path, any_model, rows, needs_ffmpeg):
    processor = load(any_model)
    text = processor.tokenizer.decode(process(processor, rows[0], tmp_path)["input_ids"][0])
    rows += [tokenized(processor, rows[0], tmp_path), {"text": text, "images": rows[0]["images"]}]
    data = write_jsonl(tmp_path / "data.jsonl", rows)
    flags = ["--model", any_model, "--max-pixels", 40_000, "--min-pixels", 5000, "--video-max-pixels", 30_000]
    flags += ["--fps", 4, "--max-frames", 6]
    assert vllint("count", data, *flags).lines == vllint("count", data, *flags, "--engine", "processor").lines
    result = vllint("verify", data, *flags, "--format", "json")
    assert (result.status, result.json["summary"]["compared"], result.json["disagreements"]) == (0, 5, [])


@pytest.mark.parametrize("preset", FAMILIES)
def test_verify_with_a_preset_compares_grids_only(vllint, tmp_path, rows, preset, needs_ffmpeg):
    result = vllint("verify", write_jsonl(tmp_path / "data.jsonl", rows), "--model", preset)
    assert result.status == 0
    assert "Compared 2 of 3 rows" in result.out and "Lengths were not checked in 2 rows" in result.out


@pytest.mark.parametrize("fault", ["grid", "length"])
def test_verify_shows_a_disagreement(vllint, tmp_path, tiny, rows, monkeypatch, fault):
    if fault == "grid":
        monkeypatch.setattr("vllint.models.families.qwen2.round", lambda number: int(number) + 1, raising=False)
    else:
        monkeypatch.setattr("vllint.models.tokenizer.Tokenizer.count", lambda self, text, first: 1)
    result = vllint("verify", write_jsonl(tmp_path / "data.jsonl", rows[:1]), "--model", tiny("qwen3-vl"))
    assert result.status == 1
    assert ("data.jsonl:1: the grid of image 0" if fault == "grid" else "data.jsonl:1: length") in result.out


def test_verify_never_passes_on_nothing(vllint, tmp_path, tiny):
    data = write_jsonl(tmp_path / "data.jsonl", [chat("<image>", images=["absent.png"])])
    assert vllint("verify", data, "--model", tiny("qwen3-vl")).status == 2


def test_without_torch_images_work_and_video_is_not_checked(tmp_path, tiny, rows):
    model, data = tiny("qwen3-vl"), write_jsonl(tmp_path / "data.jsonl", rows)
    command = [sys.executable, "-c", WITHOUT_TORCH, "count", data, "--model", model, "--engine", "processor"]
    counts = [json.loads(line) for line in subprocess.run(command, capture_output=True, check=True).stdout.splitlines()]
    assert counts[0]["length"] == len(process(load(model), rows[0], tmp_path)["input_ids"][0])
    assert counts[2]["length"] is None and "pip install torch" in counts[2]["error"]


def test_the_fast_engine_imports_neither_torch_nor_transformers(tmp_path, tiny, rows):
    data = write_jsonl(tmp_path / "data.jsonl", rows)
    subprocess.run([sys.executable, "-c", IMPORTS, data, "--model", tiny("qwen3-vl")], check=True, capture_output=True)


@pytest.mark.parametrize("name", ["mllm_demo.json", "mllm_video_demo.json"])
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_factory_demo_data(vllint, scan, reference_data, family, name, needs_ffmpeg):
    data, model = reference_data / "real-data/llamafactory/data" / name, reference_data / "processors" / family
    assert scan(data, model=model).findings == []
    # Every frame of these clips takes gigabytes at Qwen2's own pixel limit.
    flags = [] if family == "qwen3-vl" else ["--video-max-pixels", 20_000]
    result = vllint("verify", data, "--model", model, *flags, "--format", "json")
    assert result.status == 0
    assert result.json["summary"]["lengths_compared"] == len(json.loads(data.read_text()))
