"""SentencePiece's kind of BPE, as Gemma and Llama have it: a mark stands for a space, and may be put before a text."""

import re
from collections.abc import Iterable
from enum import Enum

from vllint.models.families.base import Json

SPACE = "\u2581"
MARKS_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_PREPENDS = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": SPACE}, MARKS_SPACES]}
_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
_ACROSS_WORDS = re.compile(f"{SPACE}(?<=[a-z]{SPACE})")
_BYTES = frozenset(f"<0x{byte:02X}>" for byte in range(256))


class Prefix(Enum):
    """Which stretches of text between added tokens get a mark before them."""

    NEVER = "never"
    FIRST = "first"  # the one that opens the text, unless it starts with a space
    ALWAYS = "always"  # each that does not start with a space
    REGARDLESS = "regardless"


def prefix_of(parts: Json) -> Prefix | None:
    """Tell where a tokenizer.json puts the space mark. None if it is not of SentencePiece's kind."""
    normalizer, splitter = parts.get("normalizer"), parts.get("pre_tokenizer")
    if not parts["model"].get("byte_fallback") or parts["model"].get("type", "BPE") != "BPE":
        return None
    if splitter in (None, _AT_SPACES):  # after the normalizer, that splitter finds no space left
        if normalizer == MARKS_SPACES:
            return Prefix.NEVER
        return Prefix.REGARDLESS if normalizer == _PREPENDS else None
    schemes = (Prefix.NEVER, Prefix.FIRST, Prefix.ALWAYS)
    return next((one for one in schemes if normalizer is None and splitter == metaspace(one)), None)


def metaspace(prefix: Prefix) -> Json:
    return {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": prefix.value, "split": False}


def unprefixed_starts(added_tokens: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the starts of a text before which `Prefix.FIRST` puts no mark."""
    return re.compile("|".join([" ", SPACE, r"\Z", *map(re.escape, added_tokens)]))


def any_across_words(tokens: Iterable[str]) -> bool:
    return bool(_ACROSS_WORDS.search("\0".join(tokens)))


def bytes_in(token: str) -> int:
    return 1 if token in _BYTES else len(token.replace(SPACE, " ").encode())
