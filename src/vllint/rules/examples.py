"""Small rows for the rules' documentation. The token ids are Qwen's."""

from typing import Any

START, END, PAD, TURN_END = 151652, 151653, 151655, 151645
FOUR_TOKENS = "--min-pixels 4096"  # keeps a 64x64 image at a 1x4x4 grid


def ids_row(pads: int = 4, **columns: Any) -> dict[str, Any]:
    return {"input_ids": [START, *[PAD] * pads, END, 32, TURN_END], "image_grid_thw": [[1, 4, 4]], **columns}


def chat_row(question: str = "<image>What is it?", answer: str = "A cat.", **columns: Any) -> dict[str, Any]:
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"messages": turns, "images": ["448x512.png"], **columns}
