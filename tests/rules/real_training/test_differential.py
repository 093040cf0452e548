"""Damage rows in every known way, train on each for real, and hold vllint's verdict against what happened.

VLLINT_DIFFERENTIAL_ROWS sets the rows for each family; VLLINT_DIFFERENTIAL_TABLE names a file for the counts.
"""

import math
import os
import random
from collections import Counter, defaultdict

import pytest
import torch

from support.damage import DAMAGES, LIMIT, Workshop
from support.processors import load, random_model
from support.rows import read_jsonl, write_jsonl
from support.training import chat_batch, step, stored_batch, truncated

ROWS = int(os.environ.get("VLLINT_DIFFERENTIAL_ROWS", 4 * len(DAMAGES)))


def outcome(folder, row, media):
    """What really happens: "crash", "NaN", "misaligned" or "trains"."""
    processor, model = load(folder), random_model(folder)
    try:
        batch = truncated((stored_batch if "input_ids" in row else chat_batch)(processor, row, media), LIMIT)
        result = step(model, batch)
    except Exception:
        return "crash"
    if math.isnan(result.loss):
        return "NaN"
    return "trains" if is_aligned(processor, model, batch, result.embeddings[0]) else "misaligned"


def is_aligned(processor, model, batch, embeddings):
    """Each span holds exactly one item's features, as the vision tower made them, and labels sit on their tokens."""
    ids, labels = batch["input_ids"][0], batch["labels"][0]
    opening, closing = processor.tokenizer.convert_tokens_to_ids(["<|vision_start|>", "<|vision_end|>"])
    for kind, pixels in (("image", "pixel_values"), ("video", "pixel_values_videos")):
        is_pad = ids == getattr(processor, f"{kind}_token_id")
        features = []
        if pixels in batch:
            grids = batch[f"{kind}_grid_thw"]
            with torch.no_grad():
                items = getattr(model.model, f"get_{kind}_features")(batch[pixels], grids).pooler_output
            by_frame = kind == "video" and model.config.model_type == "qwen3_vl"
            features = [
                part for item, grid in zip(items, grids, strict=True) for part in item.chunk(grid[0] if by_frame else 1)
            ]
        edges = torch.diff(is_pad.int(), prepend=torch.zeros(1), append=torch.zeros(1)).nonzero().flatten().tolist()
        runs = list(zip(edges[::2], edges[1::2], strict=True))
        if len(runs) != len(features):
            return False
        for (start, stop), own in zip(runs, features, strict=True):
            is_closed = ids[start - 1] == opening and stop < len(ids) and ids[stop] == closing
            if not is_closed or stop - start != len(own) or not torch.allclose(embeddings[start:stop], own, atol=1e-6):
                return False
    return bool(((labels == ids) | (labels == -100)).all())


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])
def test_against_real_training(vllint, scan, tmp_path, tiny, family, needs_ffmpeg):
    folder, names = tiny(family), list(DAMAGES)
    workshop = Workshop(load(folder), tmp_path, random.Random(family))
    kinds = [names[index % len(names)] for index in range(ROWS)]
    rows = [DAMAGES[kind](workshop) for kind in kinds]
    data = write_jsonl(tmp_path / "data.jsonl", rows)
    flags = ["--max-length", LIMIT, "--ignore", "setting-mismatch"]
    errors = defaultdict(set)
    for finding in scan(data, *flags, model=folder).findings:
        if finding["severity"] == "error":
            errors[finding["row"]].add(finding["rule"])

    table = Counter()
    for index, (kind, row) in enumerate(zip(kinds, rows, strict=True)):
        happened = outcome(folder, row, tmp_path)
        table[kind, happened, ", ".join(sorted(errors[index])) or "no error"] += 1
        assert happened == "trains" or errors[index], (kind, happened, row)
        if kind.startswith("sound"):
            assert (happened, errors[index]) == ("trains", set()), (kind, row)
    assert {happened for _, happened, _ in table} == {"crash", "NaN", "misaligned", "trains"}

    for extra in ([], ["--unsafe"]):
        output, aside = (tmp_path / f"{name}{len(extra)}.jsonl" for name in ("fixed", "quarantine"))
        options = ["-o", output, "--quarantine", aside, "--max-quarantine", "100%", "--model", folder, *flags, *extra]
        assert vllint("fix", data, *options).status == 0
        kept = read_jsonl(output)
        assert len(kept) + len(read_jsonl(aside)) == ROWS
        assert len(kept) > sum(not errors[index] for index in range(ROWS))
        assert [row for row in kept if outcome(folder, row, tmp_path) != "trains"] == []
        table[f"kept by fix --quarantine {' '.join(extra)}", "trains", ""] = len(kept)
    if path := os.environ.get("VLLINT_DIFFERENTIAL_TABLE"):
        with open(path, "a") as file:
            file.writelines("\t".join((family, *key, f"{number}\n")) for key, number in sorted(table.items()))
