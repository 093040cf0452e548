"""fastokens in place of `tokenizers`, once there is enough text to repay loading it.

It gave the same ids as `tokenizers` on all awkward text that was tried; the other quick tokenizers did not
(docs/performance.md). A tokenizer that it can't load, or gets wrong on a few probes, stays with `tokenizers`.
"""

import json
from array import array
from collections.abc import Callable, Collection
from typing import Any

from vllint.families.base import Json
from vllint.models.pieces import MARKS_SPACES, SPACE, Prefix, prefix_of, unprefixed_starts

# Takes texts, and whether they open a sequence. Gives the bytes of an array of all their ids, and of their offsets.
Quick = Callable[[list[str], bool], tuple[bytes, bytes]]
WORTH_LOADING = 2**21  # characters
_MARKS_START = {"type": "Replace", "pattern": {"Regex": f"^[ {SPACE}]?"}, "content": SPACE}
_PROBES = ("Hello,  world's\t 'S 12345\r\n\n  x ", " 猫は e\u0301 \U0001f469\u200d\U0001f4bb ٣½\x0b", "")


def load_quick(backend: Any, added_tokens: Collection[str]) -> Quick | None:
    saved = backend.to_str()
    start = saved.index('"vocab":')
    config = json.loads(saved[:start] + '"vocab": null}}')
    if not _is_supported(config):
        return None
    if (prefix := prefix_of(config)) and not config["normalizer"]:
        # It lacks Metaspace, whose work a normalizer can do.
        steps = [_MARKS_START] * (prefix is Prefix.ALWAYS) + [MARKS_SPACES]
        config |= {"pre_tokenizer": None, "normalizer": {"type": "Sequence", "normalizers": steps}}
        saved = json.dumps(config).removesuffix('"vocab": null}}') + saved[start:]
    try:
        import fastokens

        quick: Quick = fastokens.Tokenizer.from_json_str(saved).encode_batch_flat
    except (ImportError, ValueError):
        return None
    if prefix is Prefix.FIRST:
        quick = _with_first_space(quick, added_tokens)
    probes = [*_PROBES, *(f"a {token} b{token}{token}\n" for token in list(added_tokens)[:300])]
    agrees = all(
        array("i", quick([probe], opens)[0]).tolist() == backend.encode(probe, add_special_tokens=opens).ids
        for probe in probes
        for opens in (True, False)
    )
    return quick if agrees else None


def _with_first_space(quick: Quick, added_tokens: Collection[str]) -> Quick:
    is_left = unprefixed_starts(added_tokens).match
    return lambda texts, opens: quick([text if is_left(text) else f" {text}" for text in texts], opens)


def _is_supported(config: Json) -> bool:
    """Only what was tested: byte-level BPE or SentencePiece's, whose added tokens take no white space with them."""
    added, normalizer, prefix = config["added_tokens"], config["normalizer"], prefix_of(config)
    if config["model"].get("type") != "BPE" or any(
        one["lstrip"] or one["rstrip"] or one["single_word"] for one in added
    ):
        return False
    if prefix is None:
        return "ByteLevel" in json.dumps(config["pre_tokenizer"]) and normalizer in (None, {"type": "NFC"})
    # A normalizer in place of Metaspace would also change the added tokens that are normalized.
    normalized = "".join(one["content"] for one in added if one["normalized"])
    return bool(normalizer) or not (normalized if prefix is Prefix.ALWAYS else {" ", SPACE} & set(normalized))
