"""How often a batch calls a model's vision and audio towers, and whether ranks that differ in that wait for ever.

Where parameters are sharded, each call gathers the tower's from all ranks, even if it is frozen.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from vllint.core.errors import VllintError
from vllint.measure.trainer.config import located, read_section
from vllint.measure.trainer.sampler import Sharding
from vllint.media.kinds.base import Kind

_QWEN2 = ("qwen2-vl", "qwen2.5-vl")
# transformers gives these models' images and videos to the tower in a call each.
_TWO_CALLS = (
    *_QWEN2, "qwen3-vl", "qwen3.5", "qwen2.5-omni", "qwen3-omni", "glm-4v", "glm-4.6v", "gemma4", "llava-onevision",
    "minicpm-v-4.6",
)  # fmt: skip
_STAGE_IN_NAME = re.compile(r"(?<![a-z])(?:z|zero|stage)[-_]?([0-3])(?!\d)", re.IGNORECASE)


class Guards(NamedTuple):
    """What a trainer does to even the calls out."""

    dummy_image: bool = False  # for a batch with no image and no video
    one_call: bool = False  # for a batch's images and videos together
    dummy_sound: bool = False


class Calls(NamedTuple):
    vision: int
    audio: int


_DUMMY_IMAGE, _VISION = Guards(dummy_image=True), Guards(dummy_image=True, one_call=True)
_OF_SWIFT = dict.fromkeys((*_QWEN2, "qwen3.5", "qwen2.5-omni", "glm-4v", "glm-4.6v"), _VISION)
_OF_SWIFT_UNDER_DEEPSPEED = _OF_SWIFT | {
    "qwen3-vl": _VISION,
    "qwen3-omni": Guards(dummy_image=True, one_call=True, dummy_sound=True),
    "gemma4": Guards(dummy_image=True, dummy_sound=True),
    "internvl": _DUMMY_IMAGE,
}
_OF_VERL = dict.fromkeys((*_QWEN2, "qwen3-vl", "qwen3.5", "glm-4v"), _DUMMY_IMAGE)


def guards_of(trainer: str, family: str, sharding: Sharding | None) -> Guards | None:
    """None where nothing is known of the training loop, or it shards no model."""
    if trainer == "llamafactory":
        return Guards(dummy_image=True, dummy_sound=True)
    if trainer == "swift":
        return (_OF_SWIFT if sharding == "FSDP" else _OF_SWIFT_UNDER_DEEPSPEED).get(family, Guards())
    if trainer in ("verl", "easyr1"):
        return _OF_VERL.get(family, Guards())
    return Guards() if trainer in ("trl", "axolotl", "qwen-vl-finetune") else None


def calls_of(kinds: Collection[Kind], family: str, guards: Guards) -> Calls:
    """For a batch that holds media of these kinds."""
    vision = ("image" in kinds) + ("video" in kinds)
    if guards.one_call or family not in _TWO_CALLS:
        vision = min(vision, 1)
    return Calls(max(vision, int(guards.dummy_image)), int("audio" in kinds or guards.dummy_sound))


def sharding_in(values: Mapping[str, Any], trainer: str, source: str) -> Sharding | None:
    """By a config's options. None if they leave it open."""
    if trainer in ("verl", "easyr1"):
        return "FSDP"
    if values.get("deepspeed"):
        stage = _zero_stage(values["deepspeed"], source)
        return None if stage is None else "ZeRO-3" if stage == 3 else "none"
    if values.get("fsdp") or (trainer == "axolotl" and values.get("fsdp_config")):
        return "none" if "no_shard" in str(values.get("fsdp")).lower() else "FSDP"
    return None if trainer == "trl" else "none"  # TRL leaves it to the config of `accelerate launch`


def _zero_stage(config: Any, source: str) -> int | None:
    """Of a DeepSpeed config, its JSON text or its file. A preset, or a file that is not here, goes by its name."""
    if isinstance(config, str):
        with suppress(VllintError, ValueError, RecursionError):
            config = json.loads(config) if config.startswith("{") else read_section(located(config, source)).values
    if isinstance(config, str):
        named = _STAGE_IN_NAME.search(config.rpartition("/")[2])
        return int(named[1]) if named else None
    zero = config.get("zero_optimization", {}) if isinstance(config, dict) else None
    stage = zero.get("stage", 0) if isinstance(zero, dict) else None
    return stage if isinstance(stage, int) else None
