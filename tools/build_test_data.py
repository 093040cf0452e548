"""Build the folder that VLLINT_TEST_DATA names, from two public git repositories at fixed commits.

It holds full-size Qwen processors (processors/), other models' published settings (checkpoints/) and
LLaMA-Factory's demo datasets (real-data/), but no weights. Each file stays under the licence of its model or dataset.
Only git and Python are needed. To read a local clone in place of a URL, set git's url.<clone>.insteadOf.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple


class BuildError(Exception):
    """A problem that the user can act on, shown without a traceback."""


class Repository(NamedTuple):
    """A git repository at one commit."""

    url: str
    commit: str


# It keeps copies of many models' settings, some of which the Hub gives only after a login.
MODELS = Repository("https://github.com/sophgo/LLM-TPU", "d581e7bfa2411b9c51c775bbb4a2de4046bac9a3")
DEMOS = Repository("https://github.com/hiyouga/LLaMA-Factory", "ff6d4d12eeb035d6ce06805a5733dd7b29f2ac30")

# For each folder of checkpoints/: its model in MODELS, and its files besides config.json and tokenizer_config.json.
_IMAGE, _VIDEO, _PROCESSOR = "preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"
_CHECKPOINTS = {
    "gemma-3": ("Gemma3", "chat_template.json", _IMAGE, _PROCESSOR),
    "gemma-4": ("Gemma4", "chat_template.jinja", _PROCESSOR),
    "glm-4.1v": ("GLM4V", "chat_template.jinja", _IMAGE, _VIDEO),
    "minicpm-v-4.6": ("MiniCPMV4_6", "chat_template.jinja", _PROCESSOR),
    "qwen2-audio": ("Qwen2_Audio/python_demo", _IMAGE),
    "qwen2.5-omni": ("Qwen2_5_Omni", "chat_template.jinja", _IMAGE),
    "qwen3.5": ("Qwen3_5", "chat_template.jinja", _IMAGE, _VIDEO),
}
_DEMO_LISTS = ("dataset_info.json", "mllm_audio_demo.json", "mllm_demo.json", "mllm_video_demo.json")
_DEMO_MEDIA = ("1.jpg", "1.mp3", "1.mp4", "2.avi", "2.jpg", "2.wav", "3.flac", "3.jpg", "3.mp4")
_DEMO_DATA = (*_DEMO_LISTS, "v1_multimodal_demo.jsonl", *(f"mllm_demo_data/{name}" for name in _DEMO_MEDIA))
_OMNI_DATA = ("mllm_video_audio_demo.json", "mllm_demo_data/4.mp3", "mllm_demo_data/4.mp4")

# The files that are copied unchanged: each one's path in the built folder, and its path in the repository.
MODEL_COPIES = {
    f"checkpoints/{folder}/{name}": f"models/{model}/config/{name}"
    for folder, (model, *names) in _CHECKPOINTS.items()
    for name in ("config.json", "tokenizer_config.json", *names)
}
DEMO_COPIES = {
    "real-data/llamafactory/LICENSE": "LICENSE",
    "real-data/llamafactory/qwen3vl_lora_sft.yaml": "examples/train_lora/qwen3vl_lora_sft.yaml",
    **{f"real-data/llamafactory/data/{name}": f"data/{name}" for name in _DEMO_DATA},
    **{f"real-data/llamafactory-omni/{name}": f"data/{name}" for name in _OMNI_DATA},
}

_QWEN = {
    "qwen2-vl": "models/Qwen2_VL/config",
    "qwen2.5-vl": "models/Qwen2_5_VL/config",
    "qwen3-vl": "models/Qwen3_VL/config",
}
_QWEN_SETTINGS = ("chat_template.json", "config.json", _IMAGE, "tokenizer_config.json")
_QWEN_FILES = (
    *(f"{folder}/{name}" for folder in _QWEN.values() for name in _QWEN_SETTINGS),
    *(f"{_QWEN['qwen3-vl']}/{name}" for name in (_VIDEO, "vocab.json", "merges.txt")),
)
_QWEN_WORD = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def download(repository: Repository, paths: Iterable[str], folder: Path) -> Path:
    """Check out these paths alone into a new folder. Neither the history nor any other file is downloaded."""

    def git(*arguments: str) -> None:
        options = ("-c", "core.sparseCheckout=true", "-c", "core.autocrlf=false", "-c", "core.eol=lf")
        done = subprocess.run(["git", *options, *arguments], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(f"can't get {repository.url} at {repository.commit}. git says:\n{done.stderr.strip()}")

    paths = sorted(paths)
    print(f"Getting {len(paths)} files from {repository.url}", file=sys.stderr)
    folder.mkdir()
    git("init", "--template=")
    git("remote", "add", "origin", repository.url)
    (folder / ".git/info").mkdir()
    (folder / ".git/info/sparse-checkout").write_text("".join(f"/{path}\n" for path in paths))
    git("fetch", "--depth=1", "--filter=blob:none", "origin", repository.commit)
    git("checkout", repository.commit)
    if missing := [path for path in paths if not (folder / path).is_file()]:
        raise BuildError(f"{repository.url} at {repository.commit} has no {', '.join(missing)}")
    return folder


def qwen_processor(family: str, models: Path) -> dict[str, Any]:
    """Return the JSON files of a Qwen processor by name, with the settings that the recordings were made under."""

    def read(name: str, of_family: str = family) -> Any:
        return json.loads((models / _QWEN[of_family] / name).read_bytes())

    files = {name: read(name) for name in _QWEN_SETTINGS}
    if family == "qwen2-vl":  # the repository's copy was saved with a lower max_pixels
        files[_IMAGE] = read(_IMAGE, "qwen2.5-vl") | {"processor_class": "Qwen2VLProcessor"}
    if family == "qwen3-vl":
        files[_VIDEO] = read(_VIDEO)

    settings = files["tokenizer_config.json"]
    settings["chat_template"] = files["chat_template.json"]["chat_template"]
    for key in ("add_bos_token", "padding_side", "processor_class"):
        settings.pop(key, None)
    # The three families share one vocabulary, and differ in their added tokens.
    merges = (models / _QWEN["qwen3-vl"] / "merges.txt").read_text("utf-8").split("\n")
    merges = [line for line in merges if line and not line.startswith("#version")]
    files["tokenizer.json"] = _qwen_tokenizer(read("vocab.json", "qwen3-vl"), merges, settings["added_tokens_decoder"])
    files["config.json"] = _minimal_config(files["config.json"], files[_IMAGE], settings["added_tokens_decoder"])
    return files


def _minimal_config(config: dict[str, Any], image: dict[str, Any], added_tokens: dict[str, Any]) -> dict[str, Any]:
    """Cut config.json down to the model's type, its token ids and the geometry of its patches."""
    ids = {token["content"]: int(index) for index, token in added_tokens.items()}
    media_ids = (f"{name}_token_id" for name in ("vision_start", "vision_end", "image", "video"))
    return {
        **{key: config[key] for key in ("architectures", "model_type", *media_ids)},
        "bos_token_id": ids["<|endoftext|>"],
        "eos_token_id": ids["<|im_end|>"],
        "vision_config": {
            "patch_size": image["patch_size"],
            "spatial_merge_size": image["merge_size"],
            "temporal_patch_size": image["temporal_patch_size"],
        },
    }


def _qwen_tokenizer(vocabulary: dict[str, int], merges: list[str], added_tokens: dict[str, Any]) -> dict[str, Any]:
    """Assemble the content of tokenizer.json, for Qwen's byte-level BPE."""
    split = {"type": "Split", "pattern": {"Regex": _QWEN_WORD}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True}
    to_bytes = byte_level | {"add_prefix_space": False, "use_regex": False}
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    model |= dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"))
    model |= dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False)
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": int(index), **token} for index, token in added_tokens.items()],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
        "post_processor": byte_level | {"trim_offsets": False},
        "decoder": byte_level,
        "model": model,
    }


def build(folder: Path) -> None:
    """Build the data beside `folder` and then rename it, so that the folder appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BuildError(f"{folder} exists. Name a new or empty folder")
    if not shutil.which("git"):
        raise BuildError("git is not installed")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        built = Path(scratch, "built")
        models = download(MODELS, [*MODEL_COPIES.values(), *_QWEN_FILES], Path(scratch, "models"))
        demos = download(DEMOS, DEMO_COPIES.values(), Path(scratch, "demos"))
        for checkout, copies in ((models, MODEL_COPIES), (demos, DEMO_COPIES)):
            for target, source in copies.items():
                (built / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(checkout / source, built / target)
        for family in _QWEN:
            processor = built / "processors" / family
            processor.mkdir(parents=True)
            for name, content in qwen_processor(family, models).items():
                (processor / name).write_text(json.dumps(content, ensure_ascii=False), "utf-8")
        if folder.exists():
            folder.rmdir()
        built.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty folder")
    folder = parser.parse_args().folder.resolve()
    try:
        build(folder)
    except (BuildError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Built. Run the tests with VLLINT_TEST_DATA={folder}")


if __name__ == "__main__":
    main()
