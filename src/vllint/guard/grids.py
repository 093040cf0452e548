"""A check on a collated batch, for a collator or an RL loop, before the forward pass."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vllint.dialects.sample import Grid, Ints
from vllint.dialects.stored import GRID_KEYS, PIXEL_KEYS, read_grids
from vllint.dialects.token_columns import as_ints, is_sequence
from vllint.errors import BatchError, VllintError
from vllint.modalities import KINDS
from vllint.modalities.base import Kind
from vllint.wording import shown_grid


class _Run(NamedTuple):
    sample: int
    start: int
    size: int
    opened: bool  # the opening delimiter stands before it
    at_end: bool


def check_batch(batch: Mapping[str, Any] | Sequence[Mapping[str, Any]], processor: Any) -> None:
    """Raise BatchError, naming the sample and the item, unless each run of placeholders fits its own grid.

    `batch` holds `input_ids` and the grids as torch tensors, NumPy arrays or lists. It may also be the
    list of samples that a collator is given. `processor` is a Qwen-VL processor from transformers.
    """
    if not isinstance(batch, Mapping):
        for index, sample in enumerate(batch):
            _check(sample, processor, index)
    else:
        _check(batch, processor, 0)


def _check(batch: Mapping[str, Any], processor: Any, first: int) -> None:
    if batch.get("input_ids") is None:
        raise VllintError("check_batch needs input_ids in the batch")
    if not hasattr(getattr(processor, "image_processor", None), "merge_size"):
        raise VllintError(
            f"check_batch needs a processor with grids, such as Qwen-VL's, not {type(processor).__name__}"
        )
    samples = _samples(batch["input_ids"])
    pads = {kind: getattr(processor, f"{kind}_token_id", None) for kind in KINDS if GRID_KEYS[kind]}
    runs = _runs(samples, pads, processor.tokenizer.convert_tokens_to_ids("<|vision_start|>"), first)
    if any(runs.values()):
        _check_columns(batch, samples, first)
    for kind in pads:
        grids = _grids(batch, kind)
        if grids or runs[kind]:
            merge = (getattr(processor, f"{kind}_processor", None) or processor.image_processor).merge_size
            # A processor that writes timestamps makes a run for each T.
            per_frame = kind == "video" and hasattr(processor, "_calculate_timestamps")
            _compare(kind, runs[kind], grids, merge, per_frame, range(first, first + len(samples)))
            _check_pixels(batch, kind, grids)


def _check_columns(batch: Mapping[str, Any], samples: list[Ints], first: int) -> None:
    for key in ("mm_token_type_ids", "labels", "attention_mask"):
        rows: Any = batch.get(key)
        # A 4-D attention mask is of another shape by design, and a class label is no sequence.
        if not (isinstance(rows, tuple) or is_sequence(rows)) or getattr(rows, "ndim", 0) > 2 or not len(rows):
            continue
        if not hasattr(rows[0], "__len__") or getattr(rows[0], "ndim", 1) == 0:
            if key == "labels" and len(rows) == len(samples):
                continue
            rows = [rows]
        if len(rows) != len(samples):
            message = f"{key} has {len(rows)} samples, but input_ids has {len(samples)}"
            raise BatchError(message, None, None, None, len(samples), len(rows))
        for index, (ids, values) in enumerate(zip(samples, rows, strict=True), first):
            if len(values) != len(ids):
                message = f"sample {index}: {key} has {len(values)} values, but input_ids has {len(ids)}"
                raise BatchError(message, index, None, None, len(ids), len(values))


def _plain(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _samples(input_ids: Any) -> list[Ints]:
    rows = _plain(input_ids)
    rows = rows if len(rows) and is_sequence(rows[0]) else [rows]
    samples = [as_ints(list(row) if isinstance(row, tuple) else _plain(row)) for row in rows]
    if any(sample is None for sample in samples):
        raise VllintError("input_ids should hold a sequence of integers for each sample")
    return [sample for sample in samples if sample is not None]


def _runs(samples: list[Ints], pads: dict[Kind, int | None], opening: int, first: int) -> dict[Kind, list[_Run]]:
    runs: dict[Kind, list[_Run]] = {kind: [] for kind in pads}
    for index, ids in enumerate(samples, first):
        padded = np.zeros(len(ids) + 2, dtype=bool)
        for kind, pad in pads.items():
            if pad is not None:
                np.equal(ids, pad, out=padded[1:-1])
                edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
                runs[kind] += [
                    _Run(index, start, stop - start, start > 0 and ids.item(start - 1) == opening, stop == len(ids))
                    for start, stop in zip(edges[::2], edges[1::2], strict=True)
                ]
    return runs


def _grids(batch: Mapping[str, Any], kind: Kind) -> list[Grid]:
    value = batch.get(GRID_KEYS[kind])
    if value is None:
        return []
    if isinstance(value, list | tuple):
        value = [
            one.tolist() if hasattr(one, "tolist") else list(one) if isinstance(one, tuple) else one for one in value
        ]
        value = [one for one in value if one is not None and one != []]
    grids = read_grids(value)
    if grids is None:
        raise BatchError(f"{GRID_KEYS[kind]} should hold three integers for each {kind}", kind=kind)
    return grids


def _compare(kind: Kind, runs: list[_Run], grids: list[Grid], merge: int, per_frame: bool, samples: range) -> None:
    wanted = [
        (item, h * w // merge**2 * (1 if per_frame else t))
        for item, (t, h, w) in enumerate(grids)
        for _ in range(t if per_frame else 1)
    ]
    if [run.size for run in runs] == [size for _, size in wanted]:
        return
    if len(runs) > len(wanted) and (stray := next((run for run in runs if not run.opened), None)):
        where = f"sample {stray.sample} has {stray.size} {kind} pad token(s) at position {stray.start}"
        advice = "outside any span; in RL, keep the policy from sampling vision tokens"
        raise BatchError(f"{where}, {advice}", stray.sample, kind, None, 0, stray.size)
    bare = [sample for sample in samples if all(run.sample != sample for run in runs)]
    cut = list(dict.fromkeys(run.sample for run in runs if run.at_end))  # the likelier ones to have lost a run
    firsts: dict[int, int] = {}  # each sample's first item
    for run, (item, size) in zip(runs, wanted, strict=False):
        own = item - firsts.setdefault(run.sample, item)
        if run.size == size:
            continue
        earlier = [sample for sample in bare if sample < run.sample]
        if len(runs) < len(wanted) and earlier and not run.at_end:
            raise _unplaced(kind, item, size, [sample for sample in cut if sample < run.sample] + earlier)
        grid = shown_grid(grids[item])
        raise BatchError(
            f"sample {run.sample}, {kind} {own}: {run.size} placeholder tokens at position {run.start}, but its grid "
            f"{grid} gives {size}{' for each frame' if per_frame else ''}{'; it was truncated' if run.at_end else ''}",
            run.sample, kind, own, size, run.size,
        )  # fmt: skip
    if len(runs) < len(wanted):
        raise _unplaced(kind, *wanted[len(runs)], cut + bare or list(samples))
    extra = runs[len(wanted)]
    own = len(grids) - firsts.get(extra.sample, len(grids))
    message = (
        f"sample {extra.sample}, {kind} {own}: {extra.size} placeholder tokens, but the batch has no grid left for it"
    )
    raise BatchError(message, extra.sample, kind, own, 0, extra.size)


def _unplaced(kind: Kind, item: int, size: int, candidates: list[int]) -> BatchError:
    """A batch's grids do not say whose they are, so this can only narrow it down."""
    where = " or ".join(map(str, candidates[:8]))
    message = f"sample {where} lacks placeholders: truncated, or with no marker. Unmatched is the batch's {kind} {item}"
    return BatchError(
        f"{message}, of {size} tokens", candidates[0] if len(candidates) == 1 else None, kind, item, size, 0
    )


def _check_pixels(batch: Mapping[str, Any], kind: Kind, grids: list[Grid]) -> None:
    pixels, patches = batch.get(PIXEL_KEYS[kind]), sum(t * h * w for t, h, w in grids)
    if pixels is not None and getattr(pixels, "ndim", None) == 2 and len(pixels) != patches:
        message = f"{PIXEL_KEYS[kind]} has {len(pixels)} rows, but the grids' T*H*W add up to {patches}"
        raise BatchError(message, None, kind, None, patches, len(pixels))
