"""Whether a batch's placeholders have their pixels, and which rows to put into one batch."""

from collections.abc import Iterator
from functools import cache
from itertools import permutations
from typing import Any

from vllint.commands.dry_run.worker.request import Json, Request, Row
from vllint.models.processor.calls import AUDIO_MASKS, KINDS, pad_ids, silence

_MOST_PAIRED_KINDS, _BATCH_ROWS, _BATCH_TOKENS = 5, 4, 8192
_PIXEL_KEYS = ("pixel_values", "image_patches", "images", "flattened_patches")


def features(batch: Json, processor: Any) -> dict[str, int]:
    """By kind, where the batch has grids."""
    grids = {kind: batch.get(key) for kind, (key, _) in KINDS.items()}
    merge = getattr(getattr(processor, "image_processor", None), "merge_size", None)
    return {kind: int(grid.prod(-1).sum()) // merge**2 for kind, grid in grids.items() if grid is not None and merge}


def fault(batch: Json, processor: Any) -> str | None:
    """In words that complete "its batch has ..."."""
    batch = batch | dict(batch.get("data", {}))
    pads, given = pad_ids(processor), features(batch, processor)
    counts = {kind: int((batch["input_ids"] == pad).sum()) for kind, pad in pads.items()}
    if found := _audio_fault(batch, processor, counts.pop("audio", 0), pads.get("audio")):
        return found
    if not any(key.startswith(_PIXEL_KEYS) and value is not None and len(value) for key, value in batch.items()):
        return f"{sum(counts.values()):,} placeholders and no pixels" if any(counts.values()) else None
    if given and given.get("video") and not counts.get("video"):  # some models write a video's frames as images
        given, counts = {"image": sum(given.values())}, {"image": sum(counts.values())}
    for kind, count in counts.items() if given else ():
        if count and batch.get(KINDS[kind][1]) is None and kind not in given:
            return f"{count:,} {kind} placeholders and no pixels for them"
        if count != given.get(kind, 0):
            return f"{count:,} {kind} placeholders for {given.get(kind, 0):,} features"
    return None


def _audio_fault(batch: Json, processor: Any, count: int, pad: int | None) -> str | None:
    """The processor itself says what each sound's frames come to."""
    if batch.get("input_features") is None:
        return f"{count:,} audio placeholders and no features" if count else None
    masks = next((batch[key] for key in AUDIO_MASKS if batch.get(key) is not None), None)
    if masks is None or (count == len(masks) and type(processor).__name__ == "Qwen2AudioProcessor"):
        return None  # that model expands one pad for each sound
    given = sum(_audio_tokens(processor, int(mask.sum()), pad) for mask in masks)
    return None if count == given else f"{count:,} audio placeholders for {given:,} features"


@cache
def _audio_tokens(processor: Any, frames: int, pad: int | None) -> int:
    sound = silence(processor, frames)
    # Some pad each sound to five minutes, unless they are told a length.
    options = {"max_length": len(sound) + 1600} if hasattr(processor.feature_extractor, "n_samples") else {}
    made = processor(text=[processor.audio_token], audio=[sound], audio_kwargs=options, return_tensors="pt")
    return int((made["input_ids"] == pad).sum())


def with_token_types(batch: Json, processor: Any) -> Json:
    """Newer models work out positions from them. A collator of stored rows adds them, and so does verl."""
    is_needed = "mm_token_type_ids" in getattr(processor, "model_input_names", ()) and "position_ids" not in batch
    if not is_needed or "mm_token_type_ids" in batch:
        return batch
    codes = enumerate((pad_ids(processor).get(kind, -1) for kind in (*KINDS, "audio")), 1)
    return batch | {"mm_token_type_ids": sum((batch["input_ids"] == pad) * code for code, pad in codes)}


def mixes(request: Request, lengths: dict[Row, int]) -> Iterator[list[Row]]:
    """Pairs of unlike rows, either way round; then each row with some others."""
    groups: dict[Any, list[Row]] = {}
    for row in sorted(lengths, key=lengths.__getitem__):
        groups.setdefault((request.files[row.file].media_root, row.stored is None, row.limit), []).append(row)
    for rows in groups.values():
        kinds = list({(request.files[row.file].name or row.file, row.media): row for row in reversed(rows)}.values())
        if len(kinds) <= _MOST_PAIRED_KINDS:
            yield from map(list, permutations(kinds, 2))
        else:
            yield from map(list, zip(kinds, [*kinds[1:], kinds[0]], strict=True))
        light = [row for row in rows if lengths[row] * _BATCH_ROWS <= _BATCH_TOKENS]
        number = -(-len(light) // _BATCH_ROWS)
        yield from (batch for first in range(number) if len(batch := light[first::number]) > 1)
