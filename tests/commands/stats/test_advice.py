"""Advice on pixels is the most that fits, and names a setting that works."""

import pytest

from record_pairs import folders
from support.media import write_image
from support.rows import chat, write_jsonl


@pytest.fixture
def data(here):
    names = [write_image(here, name) for name in ("1400x1000.jpg", "1100x1100.jpg", "900x1300.jpg")]
    return write_jsonl(here / "a.jsonl", [chat("<image>What is it?", images=[name]) for name in names * 2])


@pytest.mark.parametrize("trainer", ["hf", "swift", "llamafactory", "trl", "qwen-vl-utils"])
@pytest.mark.parametrize("limit", [150, 400])
def test_it_fits_and_one_token_more_does_not(vllint, data, tiny, trainer, limit):
    flags = data, "-m", tiny("qwen2.5-vl"), "--trainer", trainer, "--max-length", limit
    stats = vllint("stats", *flags, "--format", "json").json
    pixels = stats["plan"]["advice"]["fewer_pixels"]["max_pixels"]
    assert stats["recommendation"]["max_pixels"] == pixels

    def longest(pixels):
        return max(line["length"] for line in vllint("count", *flags, "--max-pixels", pixels).lines)

    assert longest(pixels) <= limit < longest(pixels + 28**2)
    assert set(vllint("scan", *flags, "--max-pixels", pixels, "--format", "json").rules) <= {"foreign-marker"}


@pytest.mark.parametrize(
    ("trainer", "model", "variables", "name"),
    [
        ("swift", "qwen3-vl", {}, "MAX_PIXELS"),
        ("swift", "qwen3-vl", {"IMAGE_MAX_TOKEN_NUM": "1024"}, "IMAGE_MAX_TOKEN_NUM"),
        ("swift", "glm-4v", {}, "ms-swift's --max_pixels"),
        ("qwen-vl-utils", "qwen3-vl", {}, "max_pixels in each image"),
        ("llamafactory", "qwen3-vl", {}, "image_max_pixels"),
    ],
)
def test_the_setting_is_the_one_that_works(vllint, data, tiny, monkeypatch, request, trainer, model, variables, name):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    if model == "glm-4v":
        folder = folders.build(model, request.getfixturevalue("reference_data") / "checkpoints", data.parent / "model")
    else:
        folder = tiny(model)
    flags = data, "-m", folder, "--trainer", trainer, "--max-length", 400
    for command in ("stats", "scan"):
        out = vllint(command, *flags).out
        assert name in out and (name == "MAX_PIXELS" or "MAX_PIXELS" not in out)


def test_no_setting_is_named_where_none_works(vllint, here, tiny):
    data = write_jsonl(here / "a.jsonl", [chat("<image>", images=[write_image(here, "1400x1000.jpg")])])
    flags = "--trainer", "qwen-vl-finetune", "--transformers", "5.27.1", "--max-length", 200
    assert "--max-pixels" not in vllint("stats", data, "-m", tiny("qwen2.5-vl"), *flags).out
