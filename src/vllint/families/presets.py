"""The published settings and token ids of each model line. No vocabulary, so no download."""

from vllint.families.base import Json, ModelConfigs

TOKEN_IDS = {
    "<|endoftext|>": 151643,
    "<|im_start|>": 151644,
    "<|im_end|>": 151645,
    "<|vision_start|>": 151652,
    "<|vision_end|>": 151653,
    "<|image_pad|>": 151655,
    "<|video_pad|>": 151656,
}
TIMESTAMP_PIECES = {13: ".", 27: "<", 29: ">", 6486: " seconds"} | {15 + digit: str(digit) for digit in range(10)}
PADDING_ID = TOKEN_IDS["<|endoftext|>"]


def _limits(patch_size: int, min_pixels: int, max_pixels: int) -> Json:
    return {"patch_size": patch_size, "size": {"shortest_edge": min_pixels, "longest_edge": max_pixels}}


_QWEN2_LIMITS = _limits(14, 3136, 12_845_056), _limits(14, 3136, 12_845_056)  # of images, and of videos
_QWEN3_LIMITS = _limits(16, 65_536, 16_777_216), _limits(16, 4096, 25_165_824)

# The rows of the embedding, in the largest model of each line.
VOCABULARY_SIZES = {"qwen2-vl": 152_064, "qwen2.5-vl": 152_064, "qwen3-vl": 151_936}

DEFAULT = "qwen3-vl"
# When no model is named, the first of these to fit the stored grids is taken.
PRESETS = {
    "qwen3-vl": ModelConfigs({"model_type": "qwen3_vl"}, *_QWEN3_LIMITS),
    "qwen2.5-vl": ModelConfigs({"model_type": "qwen2_5_vl", "vision_config": {"tokens_per_second": 2}}, *_QWEN2_LIMITS),
    "qwen2-vl": ModelConfigs({"model_type": "qwen2_vl"}, *_QWEN2_LIMITS),
}
