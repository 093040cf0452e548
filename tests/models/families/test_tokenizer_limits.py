"""Pixel limits in tokenizer_config.json, which the whole processor passes to its parts in place of their own."""

import json
import shutil

import pytest

from support import processors
from support.media import write_image, write_video
from support.rows import write_jsonl
from vllint.core.settings import Settings
from vllint.media.kinds.base import MediaInfo
from vllint.models.families import find_family
from vllint.models.files.folder import read_configs
from vllint.models.transformers_versions import quirks_of

BOTH = {"min_pixels": 4000, "max_pixels": 100_000}
IMAGE, VIDEO = MediaInfo(640, 480, "PNG"), MediaInfo(640, 480, "mp4", 8, 2.0, seconds=4.0)


def family_with(folder, model_type, limits):
    image = {"patch_size": 16} if model_type == "qwen3_vl" else {}
    files = {"config": {"model_type": model_type}, "preprocessor_config": image, "tokenizer_config": limits}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return find_family(model_type, None).build(read_configs(folder))


@pytest.mark.parametrize(
    ("version", "model_type", "limits", "tokens"),
    [
        ("5.27.1", "qwen2_5_vl", {}, (391, 1564)),
        ("5.27.1", "qwen2_5_vl", {"max_pixels": 100_000}, (117, 468)),
        ("5.27.1", "qwen2_5_vl", {"min_pixels": 1_500_000}, (1938, 7752)),
        ("5.27.1", "qwen2_5_omni", {"max_pixels": 100_000}, (117, 468)),
        ("5.27.1", "qwen3_vl", BOTH, (88, 352)),
        ("5.27.1", "glm4v", BOTH, (391, 1564)),
        ("5.19.0", "qwen2_5_vl", {"max_pixels": 100_000}, (117, 468)),
        ("5.6.0", "qwen2_5_vl", {"max_pixels": 100_000}, (391, 1564)),
        ("5.6.0", "qwen2_5_vl", BOTH, (117, 468)),
    ],
)
def test_the_tokens_are_those_of_that_version_of_transformers(tmp_path, version, model_type, limits, tokens):
    family = family_with(tmp_path, model_type, limits).with_quirks(quirks_of(version))
    assert (family.layout("image", IMAGE).tokens, family.layout("video", VIDEO).tokens) == tokens


def test_an_option_or_a_direct_call_leaves_them_out(tmp_path):
    family = family_with(tmp_path, "qwen2_5_vl", BOTH)
    for changed in (family.called_directly(), family.with_settings(Settings(max_pixels=1_000_000))):
        assert changed.with_quirks(quirks_of("5.27.1")).layout("image", IMAGE).tokens == 391


@pytest.mark.parametrize("engine", ["fast", "processor"])
@pytest.mark.parametrize("given", [{}, {"max_pixels": 200_000}])
def test_count_agrees_with_the_real_processor(vllint, tiny, needs_ffmpeg, tmp_path, engine, given):
    folder = shutil.copytree(tiny("qwen2.5-vl"), tmp_path / "model")
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | BOTH))
    media = {"image": write_image(tmp_path, "640x480.png")}
    if not given:
        media["video"] = write_video(tmp_path / "clip.mp4", 4, width=320, height=240)
    messages = [{"role": "user", "content": [{"type": kind, kind: str(tmp_path / media[kind])} for kind in media]}]
    real = type(processors.load(folder)).from_pretrained(folder, **given)
    ids = real.apply_chat_template(messages, tokenize=True, return_dict=True)["input_ids"][0]
    flags = ["--max-pixels", given["max_pixels"]] if given else []
    data = write_jsonl(tmp_path / "data.jsonl", [{"messages": messages}])
    (count,) = vllint("count", data, "--model", folder, "--engine", engine, *flags).lines
    pads = [list(ids).count(getattr(real, f"{kind}_token_id")) for kind in media]
    assert ([item["tokens"] for item in count["media"]], count["length"]) == (pads, len(ids))
