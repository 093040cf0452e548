"""The ids that AutoTokenizer gives, where its class overrides tokenizer.json or a token strips spaces."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from record_pairs import folders
from vllint.core.settings import Settings
from vllint.models import load_model

TEXTS = [
    "नमस्ते दुनिया, यह एक परीक्षा है।",
    "สวัสดีครับ ยินดีต้อนรับ",
    "مَرْحَبًا بِالْعَالَم",
    "猫が好きです。你好，世界 한국어",
    "1024 x 00 = 3.14159, 2026-01-02",
    "the  cat    sat \n\n\n on\ta mat  ",
    " the <mask> cat  <mask>  sat<mask>",
    "na\u0131\u0308ve e\u0301 don't",
]
OLD_SPLIT = r" ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+"
ASK = """
import json, sys
from transformers import AutoTokenizer, __version__
folders, texts = json.load(sys.stdin)
print(json.dumps([__version__, [AutoTokenizer.from_pretrained(one)(texts)["input_ids"] for one in folders]]))
"""


def edited(folder, target):
    """With another splitting than its class would bring, and a token that takes the spaces before it."""
    saved = json.loads((shutil.copytree(folder, target) / "tokenizer.json").read_text())
    for step in (saved.get("pre_tokenizer") or {}).get("pretokenizers", ()):
        step |= {"pattern": {"Regex": OLD_SPLIT}} if step["type"] == "Split" else {}
    index = saved["model"]["vocab"].setdefault("<mask>", max(saved["model"]["vocab"].values()) + 1)
    token = {"content": "<mask>", "single_word": False, "lstrip": True, "rstrip": False, "normalized": False}
    others = [one for one in saved["added_tokens"] if one["content"] != "<mask>"]
    saved["added_tokens"] = sorted([*others, token | {"id": index, "special": True}], key=lambda one: one["id"])
    (target / "tokenizer.json").write_text(json.dumps(saved))
    return target


@pytest.fixture(scope="module")
def models(tmp_path_factory, reference_data):
    root = tmp_path_factory.mktemp("models")
    names = ("qwen3.5", "glm-4v", "gemma3", "internvl", "llava", "idefics3")
    built = [folders.build(name, reference_data / "checkpoints", root) for name in names]
    return [*built, *(edited(one, root / f"edited-{one.name}") for one in built)]


def differences(python, models):
    given = json.dumps([list(map(str, models)), TEXTS])
    output = subprocess.run([python, "-c", ASK], input=given, capture_output=True, text=True, check=True).stdout
    version, results = json.loads(output.splitlines()[-1])
    return [
        (folder.name, text)
        for folder, real in zip(models, results, strict=True)
        for ours in [load_model(str(folder), Settings(transformers=version)).tokenizer]
        for text, ids in zip(TEXTS, real, strict=True)
        if ours.encode(text) != ids
    ]


def test_under_the_newest_release(models):
    assert not differences(sys.executable, models)


@pytest.mark.parametrize(
    "trainer", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("llamafactory", "swift")]
)
def test_under_the_trainers_releases(models, python_of, trainer):
    assert not differences(python_of(trainer), models)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("VLLINT_TEST_HUB"), reason="VLLINT_TEST_HUB is not set")
def test_smolvlm_as_published(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert not differences(sys.executable, [load_model("HuggingFaceTB/SmolVLM-256M-Instruct", Settings()).folder])
