import numpy as np
import pytest
import torch

from support.media import write_image, write_video
from support.processors import FAMILIES, load
from support.rows import chat, drifted, tokenized, typed_messages
from vllint import BatchError, check_batch

CONVERSIONS = {"torch": torch.tensor, "numpy": np.array, "lists": lambda value: value}


@pytest.fixture(params=FAMILIES)
def processor(request, tiny):
    return load(tiny(request.param))


@pytest.fixture
def chats(tmp_path, needs_ffmpeg):
    a, b = write_image(tmp_path, "128x128.png"), write_image(tmp_path, "200x100.png")
    video = write_video(tmp_path / "a.mp4", 30)
    return [chat("<image>", images=[a]), chat("Hi"), chat("<image><image><video>", images=[a, b], videos=[video])]


@pytest.fixture
def rows(processor, chats, tmp_path):
    return [tokenized(processor, row, tmp_path) for row in chats]


def collated(processor, rows, form="torch"):
    width = max(len(row["input_ids"]) for row in rows)
    batch = {
        "input_ids": [
            row["input_ids"] + [processor.tokenizer.pad_token_id] * (width - len(row["input_ids"])) for row in rows
        ]
    }
    for key in ("image_grid_thw", "video_grid_thw"):
        batch[key] = [grid for row in rows for grid in row.get(key, ())]
    return {key: CONVERSIONS[form](value) for key, value in batch.items()}


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_processors_own_batch_passes(processor, chats, tmp_path, side):
    options = {"padding": True, "padding_side": side, "return_tensors": "pt"}
    conversations = [typed_messages(row, tmp_path) for row in chats]
    batch = processor.apply_chat_template(conversations, tokenize=True, return_dict=True, processor_kwargs=options)
    assert check_batch(batch, processor) is None
    with pytest.raises(BatchError, match="pixel_values has"):
        check_batch({**batch, "pixel_values": batch["pixel_values"][4:]}, processor)


@pytest.mark.parametrize("form", CONVERSIONS)
@pytest.mark.parametrize(
    ("changes", "kind", "item"), [({1: 1}, "image", 1), ({0: 1, 1: -1}, "image", 0), ({2: -1}, "video", 0)]
)
def test_drift_names_the_sample_and_the_item(processor, rows, form, changes, kind, item):
    check_batch(collated(processor, rows, form), processor)
    rows[2] = drifted(rows[2], changes)
    for batch in (collated(processor, rows, form), rows):
        with pytest.raises(BatchError, match=f"sample 2, {kind} {item}:") as raised:
            check_batch(batch, processor)
        error = raised.value
        assert (error.sample, error.kind, error.item, abs(error.expected - error.actual)) == (2, kind, item, 1)


def test_a_sampled_pad(processor, rows):
    rows[1]["input_ids"][-2] = processor.image_token_id
    with pytest.raises(BatchError, match=r"sample 1 has 1 image pad.*outside any span"):
        check_batch(collated(processor, rows), processor)


def test_a_sample_that_lost_its_image(processor, rows):
    rows[0]["input_ids"] = rows[0]["input_ids"][:2]
    with pytest.raises(BatchError, match="sample 0 lacks placeholders"):
        check_batch(collated(processor, [rows[0], rows[2]]), processor)
