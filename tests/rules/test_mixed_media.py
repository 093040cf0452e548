"""`mixed-media` warns once, and only those who may be at risk. real_training/test_two_ranks.py shows the fault."""

import json
from pathlib import Path

import pytest

from support.exports import CONFIG, ENTRY, IMAGE, configure, write_project
from support.media import write_image, write_video
from support.rows import chat, write_jsonl

ROWS = {
    "text": chat("What purrs?"),
    "image": chat("<image>What?", images=[IMAGE]),
    "video": chat("<video>What?", videos=["clip.mp4"]),
    "both": chat("<image><video>What?", images=[IMAGE], videos=["clip.mp4"]),
}


@pytest.fixture(autouse=True)
def media(here, monkeypatch):
    monkeypatch.delenv("NPROC_PER_NODE", raising=False)
    write_image(here, IMAGE)
    write_video(here / "clip.mp4", 20)


def rows_of(kinds):
    return [ROWS[kind] for kind in kinds.split()] * 3


@pytest.mark.parametrize(
    ("trainer", "kinds", "warns"),
    [
        ("hf", "text image video", False),
        ("qwen-vl-utils", "text image video", False),
        ("unsloth", "text image", False),
        ("qwen-vl-finetune", "image", False),
        ("qwen-vl-finetune", "both", False),
        ("qwen-vl-finetune", "text image", True),
        ("qwen-vl-finetune", "image video", True),
        ("llamafactory", "text image", False),
        ("llamafactory", "text video", False),
        ("llamafactory", "text image video", True),
        ("swift", "text image video both", False),
    ],
)
def test_with_no_config(scan, trainer, kinds, warns):
    found = [one for one in scan(rows_of(kinds), "--trainer", trainer).findings if one["rule"] == "mixed-media"]
    assert [(one["severity"], one["row"]) for one in found] == [("warning", None)] * warns


def test_one_finding_names_the_rows_of_several_files(vllint, here):
    files = [write_jsonl(here / f"{kind}.jsonl", rows_of(kind)) for kind in ("image", "text", "video")]
    (finding,) = vllint("scan", *files, "-m", "qwen3-vl", "--trainer", "llamafactory", "--format", "json").findings
    assert [Path(one["path"]).stem for one in finding["related"]] == ["image", "video"]
    assert "twice in a step and another once" in finding["message"]


def test_rows_that_are_dropped_mix_nothing(scan):
    dropped = {"messages": ROWS["video"]["messages"][:1], "videos": ["clip.mp4"]}
    assert "mixed-media" not in scan([ROWS["image"], dropped], "--trainer", "llamafactory").rules


def warns(vllint, *config):
    return "mixed-media" in vllint("scan", *(config or CONFIG), "--format", "json").rules


@pytest.mark.parametrize(
    ("kinds", "settings", "expected"),
    [
        ("image video", {}, False),
        ("image video", {"deepspeed": "examples/deepspeed/ds_z3_config.json"}, True),
        ("image video", {"deepspeed": "examples/deepspeed/ds_z2_config.json"}, False),
        ("image video", {"deepspeed": "z2.json"}, True),  # its content says stage 3
        ("image video", {"deepspeed": {"zero_optimization": {"stage": 1}}}, False),
        ("image video", {"deepspeed": "elsewhere.json"}, True),
        ("image video", {"fsdp": "full_shard auto_wrap", "freeze_vision_tower": True}, True),
        ("image video", {"fsdp": "no_shard"}, False),
        ("text image", {"fsdp": "full_shard"}, False),
        ("image video", {"fsdp": "full_shard", "per_device_train_batch_size": 1}, False),
        ("image both", {"fsdp": "full_shard", "per_device_train_batch_size": 1}, True),
        ("image video", {"fsdp": "full_shard", "per_device_train_batch_size": 1, "packing": True}, True),
    ],
)
def test_under_a_config(vllint, monkeypatch, kinds, settings, expected):
    write_project("llamafactory", rows_of(kinds), entry={"columns": ENTRY["columns"] | {"videos": "videos"}})
    Path("z2.json").write_text(json.dumps({"zero_optimization": {"stage": 3}}))
    configure(**settings)
    assert warns(vllint) == expected
    monkeypatch.setenv("NPROC_PER_NODE", "1")
    assert not warns(vllint)


@pytest.mark.parametrize(("option", "expected"), [("", False), ("--deepspeed zero3", False), ("--fsdp fsdp2", True)])
def test_swift_guards_qwen3_only_under_deepspeed(vllint, option, expected):
    write_project("swift", rows_of("text image"), model="qwen3")
    Path("train.sh").write_text(f"swift sft --model ./model --dataset data/a.jsonl {option}\n")
    assert warns(vllint, "--train-config", "train.sh") == expected
