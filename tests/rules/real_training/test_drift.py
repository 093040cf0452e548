"""A real Qwen3-VL crashes, or trains on shifted features, before the repair; and is right after it."""

import pytest
import torch

from support.media import write_image
from support.processors import load, random_model
from support.rows import chat, drifted, tokenized
from support.training import step, stored_batch


def test_drift_before_and_after_the_repair(scan, fix, tmp_path, tiny):
    folder = tiny("qwen3-vl")
    processor, model = load(folder), random_model(folder)
    images = [write_image(tmp_path, "512x448.png"), write_image(tmp_path, "256x192.png")]
    clean = tokenized(processor, chat("<image>and<image>What is in this image?", images=images), tmp_path)

    def train(row):
        return step(model, stored_batch(processor, row, tmp_path))

    reference = train(clean)
    more, fewer, pair = (drifted(clean, change) for change in ({0: 1}, {0: -1}, {0: 1, 1: -1}))
    for row in (more, fewer):
        with pytest.raises((ValueError, RuntimeError), match="Image features and image tokens do not match"):
            train(row)
    shifted = train(pair)
    assert shifted.loss == pytest.approx(reference.loss, rel=0.01)
    # Every feature of the second image but its last has moved one place, and its first is in the first image's span.
    end_of_first = clean["input_ids"].index(processor.vision_end_token_id)
    start_of_second = clean["mm_token_type_ids"].index(1, end_of_first)
    assert torch.equal(shifted.embeddings[0, end_of_first], reference.embeddings[0, start_of_second])
    assert not torch.equal(shifted.embeddings, reference.embeddings)

    findings = scan([clean, more, fewer, pair], model=folder).findings
    assert [(one["rule"], one["row"], one["expected"], one["actual"], one["fix"]) for one in findings] == [
        ("token-drift", 1, 224, 225, "safe"),
        ("token-drift", 2, 224, 223, "safe"),
        ("token-drift", 3, 224, 225, "safe"),
        ("token-drift", 3, 48, 47, "safe"),
    ]

    repaired, result = fix([more, fewer, pair], model=folder)
    assert (result.status, len(repaired)) == (0, 3)
    for row in repaired:
        after = train(row)
        assert torch.equal(after.embeddings, reference.embeddings)
        assert after.loss == reference.loss
