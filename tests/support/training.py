"""One real training step on one row."""

from typing import NamedTuple

import torch

from support.rows import label_answers, process


class Step(NamedTuple):
    """The result of a forward and a backward pass."""

    loss: float
    embeddings: torch.Tensor  # what the language model is given, features included


def stored_batch(processor, row, folder):
    """Build a batch as a collator does: from the stored tokens and grids, with pixels from the files."""
    batch = {key: torch.tensor([row[key]]) for key in ("input_ids", "labels", "attention_mask", "mm_token_type_ids")}
    if images := [str(folder / name) for name in row.get("images", ())]:
        batch |= processor.image_processor(processor.image_processor.fetch_images(images), return_tensors="pt")
    if videos := [str(folder / name) for name in row.get("videos", ())]:
        batch |= processor.video_processor(videos, return_tensors="pt")
    stored = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")
    return batch | {key: torch.tensor(row[key]) for key in stored if key in row}


def chat_batch(processor, row, folder):
    batch = dict(process(processor, row, folder, return_tensors="pt"))
    return batch | {"labels": torch.tensor([label_answers(processor.tokenizer, batch["input_ids"][0].tolist())])}


def truncated(batch, limit):
    per_token = ("input_ids", "labels", "attention_mask", "mm_token_type_ids")
    return {key: value[:, :limit] if key in per_token else value for key, value in batch.items()}


def step(model, batch):
    seen = []
    hook = model.model.language_model.register_forward_pre_hook(
        lambda _module, _arguments, options: seen.append(options["inputs_embeds"].detach()), with_kwargs=True
    )
    try:
        model.zero_grad()
        loss = model(**batch, use_cache=False).loss
        loss.backward()
    finally:
        hook.remove()
    return Step(loss.item(), seen[0])
