"""What the real processor can't do where torch is not installed."""

import importlib.util

INSTALL = "pip install torch torchvision torchcodec"
WITHOUT_TORCH = (
    "torch or torchvision is not installed, so the processor ran on Pillow. Not reproduced: video, and torch's own "
    f"decoding of image files, for which only the formats known to fail are reported. To run them: {INSTALL}"
)


def has_torch() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "torchvision"))
