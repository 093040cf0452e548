"""Runs the installed transformers' processors on media of given shapes."""

import copy
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.video_utils import VideoMetadata

from record_families.cases import RAISES, Item, Setup, describe, parse_row

_BETWEEN_ITEMS = " & "
_PARTS = {"image": "image_processor", "video": "video_processor", "audio": "feature_extractor"}


def record(setup: Setup) -> dict[str, str]:
    """What the real processor makes of each row of the setup."""
    with warnings.catch_warnings(action="ignore"):
        processor = _build(setup)
        return {row: _record_row(processor, setup, parse_row(row)) for row in setup.rows}


def _build(setup: Setup) -> Any:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([*setup.pads, *setup.special_tokens])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", extra_special_tokens=setup.named_tokens
    )
    parts = {}
    for kind, name in _PARTS.items():
        if kind in setup.classes:
            settings = copy.deepcopy(getattr(setup, kind) | setup.options_mean.get(kind, {}))
            parts[name] = getattr(transformers, setup.classes[kind])(**settings)
    if setup.model_type == "smolvlm":
        from transformers.models.smolvlm import processing_smolvlm

        processing_smolvlm.num2words = str  # an extra package, which only spells out a video's frame count
    return getattr(transformers, setup.classes["processor"])(tokenizer=tokenizer, **parts, **setup.processor)


def _record_row(processor: Any, setup: Setup, items: list[Item]) -> str:
    """Meta tensors spare the work on pixels. An error counts only if real pixels give it too."""
    for device in ("meta", "cpu"):
        try:
            output = _process(processor, setup, items, device)
        except (ValueError, TypeError, IndexError, RuntimeError, ZeroDivisionError):
            continue
        return _describe_row(processor, setup, items, output)
    return RAISES


def _process(processor: Any, setup: Setup, items: list[Item], device: str) -> Any:
    def pixels(*shape: int) -> torch.Tensor:
        return torch.zeros((), dtype=torch.uint8, device=device).expand(*shape)

    images = [pixels(3, item.height, item.width) for item in items if item.kind == "image"]
    videos = [item for item in items if item.kind == "video"]
    clips = [np.zeros(item.length, np.float32) for item in items if item.kind == "audio"]
    inputs: dict[str, Any] = dict(setup.call)
    if images:
        inputs["images"] = [images]
    if clips:
        inputs["audio"] = clips
    text = _BETWEEN_ITEMS.join(re.sub("[{}]", "", setup.markers[item.kind]) for item in items)
    with tempfile.TemporaryDirectory() as folder:
        if videos and videos[0].fps is None:
            frame = str(Path(folder, "frame.png"))
            Image.new("RGB", (videos[0].width, videos[0].height)).save(frame)
            inputs["videos"] = [[[frame] * videos[0].length]]
        elif videos:
            inputs["videos"] = [[pixels(video.length, 3, video.height, video.width) for video in videos]]
            inputs["video_metadata"] = [_metadata(video) for video in videos]
        return processor(text=[text], return_tensors="pt", **inputs)


class _CheckedMetadata(VideoMetadata):
    """Raises on a frame past the end, as a decoder does. A meta tensor takes any index."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "frames_indices" and value is not None and max(value, default=0) >= self.total_num_frames:
            raise IndexError("a frame past the end")
        super().__setattr__(name, value)


def _metadata(video: Item) -> VideoMetadata:
    assert video.fps is not None
    return _CheckedMetadata(
        total_num_frames=video.length,
        fps=video.fps,
        width=video.width,
        height=video.height,
        duration=video.length / video.fps,
        frames_indices=list(range(video.length)),
    )


def _describe_row(processor: Any, setup: Setup, items: list[Item], output: Any) -> str:
    prompt = processor.tokenizer.backend_tokenizer.decode(output["input_ids"][0].tolist(), skip_special_tokens=False)
    grids = {kind: iter(output.get(f"{kind}_grid_thw", ())) for kind in _PARTS}
    cells = []
    for item, text in zip(items, prompt.split(_BETWEEN_ITEMS), strict=True):
        before, _, after = re.split("[{}]", setup.markers[item.kind])
        text = text.removeprefix(before).removesuffix(after)
        rate = processor.feature_extractor.sampling_rate if item.kind == "audio" else None
        cells.append(describe(text, setup.pads, next(grids[item.kind], None), rate))
    return " + ".join(cells)
