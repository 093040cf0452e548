"""The published processors with the first few thousand tokens of their vocabulary, which load in milliseconds."""

import json
from pathlib import Path

# Some trainers tell the model from its folder's name.
NAMES = {"qwen2-vl": "Qwen2-VL-2B-Instruct", "qwen2.5-vl": "Qwen2.5-VL-3B-Instruct", "qwen3-vl": "Qwen3-VL-2B-Instruct"}
_TOKENS = 2048


def build(processors: Path, folder: Path) -> Path:
    """Write a copy of each Qwen processor with a short vocabulary into `folder`."""
    for family, name in NAMES.items():
        files = {path.name: json.loads(path.read_bytes()) for path in (processors / family).glob("*.json")}
        _shorten(files)
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / name / file).write_text(json.dumps(content))
    return folder


def _shorten(files: dict) -> None:
    tokenizer, settings, config = files["tokenizer.json"], files["tokenizer_config.json"], files["config.json"]
    model = tokenizer["model"]
    vocabulary = model["vocab"] = {token: rank for token, rank in model["vocab"].items() if rank < _TOKENS}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [pair for pair in pairs if all(token in vocabulary for token in (*pair, "".join(pair)))]
    ids = {token["id"]: _TOKENS + index for index, token in enumerate(tokenizer["added_tokens"])}
    for token in tokenizer["added_tokens"]:
        token["id"] = ids[token["id"]]
    settings["added_tokens_decoder"] = {
        str(ids[int(old)]): token for old, token in settings["added_tokens_decoder"].items()
    }
    config |= {key: ids[value] for key, value in config.items() if key.endswith("_token_id")}
