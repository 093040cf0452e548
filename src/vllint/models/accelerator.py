"""fastokens in place of `tokenizers`, once there is enough text to repay loading it.

It gave the same ids as `tokenizers` on all awkward text that was tried; the other quick tokenizers did not
(docs/performance.md). A tokenizer that it can't load, or gets wrong on a few probes, stays with `tokenizers`.
"""

import json
from collections.abc import Callable

from vllint.models.tokenizer import Tokenizer

WORTH_LOADING = 2**21  # characters
_PROBES = ("Hello,  world's\t 'S 12345\r\n\n  x ", " 猫は e\u0301 \U0001f469\u200d\U0001f4bb ٣½\x0b", "")


class Accelerator:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._patience = WORTH_LOADING
        self._encode: Callable[[str], list[int]] | None = None

    def expect(self, characters: int) -> None:
        """That much text is sure to come."""
        if characters >= self._patience > 0:
            self._patience = 0
            self._encode = self._load()

    def __call__(self, text: str) -> list[int] | None:
        if self._encode is None:
            self.expect(len(text))
            self._patience = max(self._patience - len(text), 0)
            return None
        try:
            return self._encode(text)
        except ValueError:
            return None

    def _load(self) -> Callable[[str], list[int]] | None:
        saved = self._tokenizer.backend_json()
        if not _is_supported(saved):
            return None
        try:
            import fastokens

            quick = fastokens.Tokenizer.from_json_str(saved)
        except (ImportError, ValueError):
            return None

        def encode(text: str) -> list[int]:
            ids: list[int] = quick.encode(text, add_special_tokens=True).ids
            return ids

        probes = [*_PROBES, *(f"a {token} b{token}{token}\n" for token in list(self._tokenizer.token_ids)[:300])]
        return encode if all(encode(probe) == self._tokenizer.encode(probe) for probe in probes) else None


def _is_supported(saved: str) -> bool:
    """Only what was tested: byte-level BPE, whose added tokens take no white space with them."""
    config = json.loads(saved[: saved.index('"vocab":')] + '"vocab": null}}')
    plain_tokens = not any(
        token["lstrip"] or token["rstrip"] or token["single_word"] for token in config["added_tokens"]
    )
    is_byte_level = config["model"].get("type") == "BPE" and "ByteLevel" in json.dumps(config["pre_tokenizer"])
    return plain_tokens and is_byte_level and config["normalizer"] in (None, {"type": "NFC"})
