"""fastokens in place of `tokenizers`, once there is enough text to repay loading it.

It gave the same ids as `tokenizers` on all awkward text that was tried; the other quick tokenizers did not
(docs/performance.md). A tokenizer that it can't load, or gets wrong on a few probes, stays with `tokenizers`.
"""

import json
from array import array
from collections.abc import Callable, Iterable
from typing import Any

from vllint.models.tokenizer_classes import MARKS_SPACES

# Takes texts, and whether they open a sequence. Gives the bytes of an array of all their ids, and of their offsets.
Quick = Callable[[list[str], bool], tuple[bytes, bytes]]
WORTH_LOADING = 2**21  # characters
_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
_PROBES = ("Hello,  world's\t 'S 12345\r\n\n  x ", " 猫は e\u0301 \U0001f469\u200d\U0001f4bb ٣½\x0b", "")


def load_quick(backend: Any, added_tokens: Iterable[str]) -> Quick | None:
    saved = backend.to_str()
    if not _is_supported(saved):
        return None
    try:
        import fastokens

        quick: Quick = fastokens.Tokenizer.from_json_str(saved).encode_batch_flat
    except (ImportError, ValueError):
        return None
    probes = [*_PROBES, *(f"a {token} b{token}{token}\n" for token in list(added_tokens)[:300])]
    agrees = all(
        array("i", quick([probe], opens)[0]).tolist() == backend.encode(probe, add_special_tokens=opens).ids
        for probe in probes
        for opens in (True, False)
    )
    return quick if agrees else None


def _is_supported(saved: str) -> bool:
    """Only what was tested: byte-level BPE or Gemma's, whose added tokens take no white space with them."""
    config = json.loads(saved[: saved.index('"vocab":')] + '"vocab": null}}')
    plain_tokens = not any(
        token["lstrip"] or token["rstrip"] or token["single_word"] for token in config["added_tokens"]
    )
    model, normalizer, splitter = config["model"], config["normalizer"], config["pre_tokenizer"]
    is_byte_level = "ByteLevel" in json.dumps(splitter) and normalizer in (None, {"type": "NFC"})
    is_gemmas = normalizer == MARKS_SPACES and splitter in (None, _AT_SPACES) and bool(model.get("byte_fallback"))
    return plain_tokens and model.get("type") == "BPE" and (is_byte_level or is_gemmas)
