"""Which class `AutoTokenizer` loads, and what that does to tokenizer.json.

From transformers 5, a class of its own takes only the vocabulary from that file, and brings its own splitting.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vllint.core.errors import VllintError
from vllint.core.messages import first_line
from vllint.models.families.base import Json
from vllint.models.tokenizer.sentencepiece import MARKS_SPACES, Prefix, metaspace
from vllint.models.transformers_versions import Quirk

AS_SAVED = "TokenizersBackend"
_ALSO_AS_SAVED = ("PreTrainedTokenizer", "PythonBackend")
# The class that transformers lists for model types that start so. For other types, the tokenizer's config decides.
_REGISTERED = {
    "Qwen3_5Tokenizer": ("qwen3_5",),
    "Qwen2Tokenizer": ("qwen2", "qwen3", "internvl"),
    "GemmaTokenizer": ("gemma3",),
}
_REGISTERED_AS_SAVED = ("glm4v", "glm4v_moe", "llava", "llava_next", "pixtral", "mistral3", "minicpmv4_6")
_QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?%s+|\p{N}"
    r"| ?[^\s%s\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Recipe(NamedTuple):
    """What a tokenizer class of transformers puts in place of the saved tokenizer's own steps."""

    parts: Json  # replace those of tokenizer.json
    byte_fallback: bool
    named_tokens: dict[str, str]  # defaults for those that the config does not name
    splits_at_words: bool = False

    @property
    def model(self) -> Json:
        return {"byte_fallback": self.byte_fallback, "fuse_unk": self.byte_fallback, "ignore_merges": False}


def loaded_class(model_type: str, config: Json, quirks: frozenset[Quirk]) -> str:
    """Name the class that `AutoTokenizer` would load, given tokenizer_config.json as `config`."""
    stated = str(config.get("tokenizer_class") or "").removesuffix("Fast")
    stated = AS_SAVED if stated in _ALSO_AS_SAVED else stated
    registered = next((name for name, starts in _REGISTERED.items() if model_type.startswith(starts)), "")
    if model_type in _REGISTERED_AS_SAVED or (model_type == "smolvlm" and Quirk.SMOLVLM_AS_GPT2 not in quirks):
        registered = AS_SAVED
    if Quirk.TOKENIZER_AS_SAVED in quirks or (not registered and Quirk.UNLISTED_TOKENIZER_AS_SAVED in quirks):
        return AS_SAVED
    if not stated or not registered or stated == registered:
        return stated or registered or AS_SAVED
    if Quirk.OTHER_TOKENIZER_AS_SAVED in quirks:
        return AS_SAVED
    is_overruled = registered == AS_SAVED and Quirk.STATED_TOKENIZER_WINS not in quirks
    is_overruled |= registered == "Qwen3_5Tokenizer" and Quirk.QWEN3_5_AS_STATED not in quirks
    return registered if is_overruled else stated


def _byte_level(config: Json, splits: bool) -> Json:
    prefix = bool(config.get("add_prefix_space"))
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": splits}


def _qwen(config: Json, letters: str) -> Recipe:
    pattern = _QWEN_SPLIT % (letters if letters.count("{") == 1 else f"[{letters}]", letters)
    words = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [words, _byte_level(config, False)]}
    parts = {"normalizer": {"type": "NFC"}, "pre_tokenizer": steps, "decoder": _byte_level(config, False)}
    return Recipe(parts, False, {"unk_token": "<|endoftext|>"}, splits_at_words=not config.get("add_prefix_space"))


def _gpt2(config: Json) -> Recipe:
    parts = {"normalizer": None, "pre_tokenizer": _byte_level(config, True), "decoder": _byte_level(config, True)}
    return Recipe(parts, False, {"unk_token": "<|endoftext|>"})


def _gemma(_: Json) -> Recipe:
    named = {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "unk", "pad", "mask")}
    return Recipe({"normalizer": MARKS_SPACES, "pre_tokenizer": None}, True, named)


def _llama(config: Json) -> Recipe:
    prefix = Prefix.ALWAYS if config.get("legacy") else Prefix.FIRST
    if config.get("add_prefix_space") is False:
        prefix = Prefix.NEVER
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return Recipe({"normalizer": None, "pre_tokenizer": metaspace(prefix)}, True, named)


RECIPES: dict[str, Callable[[Json], Recipe]] = {
    "Qwen2Tokenizer": lambda config: _qwen(config, r"\p{L}"),
    "Qwen3_5Tokenizer": lambda config: _qwen(config, r"\p{L}\p{M}"),  # a combining mark stays in its word
    "GPT2Tokenizer": _gpt2,
    "GemmaTokenizer": _gemma,
    "LlamaTokenizer": _llama,
}


def from_transformers(folder: Path, trust_remote_code: bool) -> str:
    """Load the tokenizer with the installed transformers, and return it as the text of a tokenizer.json."""
    try:
        from transformers import AutoTokenizer

        loaded = AutoTokenizer.from_pretrained(str(folder), trust_remote_code=trust_remote_code, local_files_only=True)
        return str(loaded.backend_tokenizer.to_str())
    except Exception as error:  # loading runs much of transformers
        raise VllintError(f"transformers can't load the tokenizer in {folder}: {first_line(error)}") from error
