"""Columns with one value for each token, as arrays. NumPy is imported on the first stored row."""

import struct
from functools import lru_cache
from itertools import pairwise
from typing import Any

from vllint.data.dialects.sample import Ints, StoredSample

IGNORED_LABEL = -100
LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks", "assistant_mask", "loss_masks")
TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids")
PER_TOKEN = ("labels", "shift_labels", "attention_mask", *LOSS_MASKS, *TOKEN_TYPES, "position_ids")
_TRAINED = "<trained positions>"


def is_sequence(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) > 0


def unbatched(value: Any) -> Any:
    """The value without the batch dimension that a processor puts round one sample."""
    while is_sequence(value) and len(value) == 1 and is_sequence(value[0]):
        value = value[0]
    return value


def leaves(value: Any, depth: int = 3) -> list[Any]:
    """The innermost lists of a nested column, such as the axes of `position_ids`."""
    if depth and len(value) and all(is_sequence(item) for item in value[:4]):
        return [leaf for item in value for leaf in (leaves(item, depth - 1) if is_sequence(item) else [[]])]
    return [value]


def as_ints(value: Any) -> "Ints | None":
    """The value as an array, or None unless it is a flat sequence of integers."""
    import numpy as np

    if not isinstance(value, list):
        array = np.asarray(value)
        return array if array.ndim == 1 and array.dtype.kind in "iu" else None
    try:
        # Three times as quick as np.array(value), and it refuses floats and nulls.
        return np.frombuffer(struct.Struct(f"{len(value)}q").pack(*value), dtype=np.int64)
    except (struct.error, TypeError):
        return None


def column(sample: StoredSample, key: str) -> "Ints | None":
    """A per-token column, or None if it is absent or does not line up. Masks come back as 0 or 1."""
    if key not in sample.columns:
        sample.columns[key] = _read_column(sample, key)
    return sample.columns[key]


def _read_column(sample: StoredSample, key: str) -> "Ints | None":
    value = unbatched(sample.row.get(key))
    if isinstance(sample.tokens, str) or not is_sequence(value) or len(value) != len(sample.tokens):
        return None
    if key == "attention_mask" and type(value) is list and value.count(1) == len(value):
        return all_ones(len(value))  # the usual case, at a fifth of the cost
    array = as_ints(value)
    if array is None and "mask" in key:
        values = value if isinstance(value, list) else value.tolist()
        if all(isinstance(item, int | float) for item in values):
            return as_ints([item != 0 for item in values])
    return array


@lru_cache(maxsize=2**12)
def all_ones(length: int) -> Ints:
    import numpy as np

    return np.broadcast_to(np.int64(1), length)


def packed_edges(sample: StoredSample) -> list[int] | None:
    """Where the row's sequences start and stop, if `attention_mask` is as qwen-vl-finetune writes it for a pack.

    Its dataset lists the sequences' lengths there, and its collator their running sums from 0.
    """
    value = unbatched(sample.row.get("attention_mask"))
    if isinstance(sample.tokens, str) or not is_sequence(value) or not 0 < len(value) < len(sample.tokens):
        return None
    if (numbers := as_ints(value)) is None:
        return None
    edges: list[int] = numbers.tolist() if numbers[0] == 0 else [0, *numbers.cumsum().tolist()]
    return edges if edges[-1] == len(sample.tokens) and all(a < b for a, b in pairwise(edges)) else None


def trained_positions(sample: StoredSample) -> "Ints | None":
    """The positions on which loss is taken, by the row's labels and loss masks. None if it has neither."""
    if _TRAINED not in sample.columns:
        trained = None
        for key in ("labels", *LOSS_MASKS):
            if key in sample.row and (values := column(sample, key)) is not None:
                here = values >= 0 if key == "labels" else values != 0
                trained = here if trained is None else trained & here
        sample.columns[_TRAINED] = None if trained is None else trained.nonzero()[0]
    return sample.columns[_TRAINED]
