"""A row's ids beside their flags, and what a trainer's limit keeps of both."""

from array import array
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from vllint.measure.prompt import Prompt
from vllint.measure.trainer.pieces import APART
from vllint.measure.trainer.token_flags import ANSWER, TRAINED
from vllint.models.model import Model

_SHORT = 80  # characters. Such texts are mostly a template's own, and come again


class Tokens:
    """For a trainer that labels whole pieces of text, and lets the tokenizer add nothing."""

    def __init__(self, model: Model) -> None:
        assert model.tokenizer is not None
        self._tokenizer, self._pads = model.tokenizer, model.pad_ids
        self._of_short = lru_cache(maxsize=256)(lambda text: self._tokenizer.encode(text, False))

    def of(self, prompt: Prompt) -> tuple["array[int]", bytes]:
        """Only the flags ANSWER and TRAINED are set."""
        ids, flags, runs = array("i"), bytearray(), iter(prompt.runs)
        for texts, parts in _chunks(prompt):
            if len(texts) == 1:
                own = self._of_short(texts[0]) if len(texts[0]) < _SHORT else self._tokenizer.encode(texts[0], False)
                own_flags = parts * len(own)
            else:
                joined, sizes = self._tokenizer.encode_joined(texts, False)
                own = joined.tolist()
                own_flags = bytearray().join(parts[at : at + 1] * size for at, size in enumerate(sizes))
            start = 0
            if not self._pads.isdisjoint(own):
                for at in [at for at, token in enumerate(own) if token in self._pads]:
                    ids.fromlist(own[start:at])
                    ids += array("i", own[at : at + 1]) * (run := next(runs, 1))
                    flags += own_flags[start:at] + own_flags[at : at + 1] * run
                    start = at + 1
            ids.fromlist(own[start:] if start else own)
            flags += own_flags[start:] if start else own_flags
        return ids, bytes(flags)


def _chunks(prompt: Prompt) -> list[tuple[list[str], bytearray]]:
    """What is tokenized together: its texts, with the flags of each."""
    chunks: list[tuple[list[str], bytearray]] = []
    is_apart = True
    for text, flags in prompt.pieces():
        is_apart, part = is_apart or flags >= APART, flags & (ANSWER | TRAINED)
        if not text:
            continue
        if is_apart:
            chunks.append(([text], bytearray((part,))))
        elif chunks[-1][1][-1] == part:
            chunks[-1][0][-1] += text
        else:
            chunks[-1][0].append(text)
            chunks[-1][1].append(part)
        is_apart = False
    return chunks


def after_cut(ids: "array[int]", flags: bytes, cut: Callable[[bytes], bytes]) -> tuple["array[int]", bytes]:
    """A trainer cuts flags, not ids. So each token's place rides along in its upper four bits, a digit at a time."""
    own, places = np.frombuffer(flags, np.uint8), np.arange(len(flags))
    kept = sum(
        np.frombuffer(cut((own | (places >> shift << 4).astype(np.uint8)).tobytes()), np.uint8).astype(np.intp)
        >> 4
        << shift
        for shift in range(0, len(flags).bit_length(), 4)
    )
    return array("i", np.frombuffer(ids, np.intc)[kept].tobytes()), own[kept].tobytes()
