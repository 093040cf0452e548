"""What differs between versions of transformers. Other code asks for a quirk by name, and compares no versions."""

import re
from enum import Enum
from functools import lru_cache

from vllint.core.errors import VllintError

Version = tuple[int, int, int]

NEWEST = "5.27.1"  # the one that the families are written to
_OLDEST = (4, 57)
_LAST_PATCH = 999


class Quirk(Enum):
    """A way in which some versions of transformers behave. The value describes it."""

    WRAPPED_VIDEO = "a Qwen3 video has one more pair of vision delimiters round it"
    UNPADDED_BUDGET = "a Qwen3 clip is scaled by its frames before they are padded to a whole group"
    ROUNDED_FRAMES = "Qwen3 tests its pixel limits on a frame count that is rounded, not padded"
    SMALL_FRAMES_RAISE = "Qwen3 raises on a video with a side under one token"
    SINGLE_FRAME_PASSES = "Qwen3 takes a clip of one frame"
    LONE_MAX_PIXELS_IGNORED = "Qwen3's image processor ignores max_pixels without min_pixels"
    LONE_CALL_LIMIT_IGNORED = "a call to a Qwen processor ignores min_pixels or max_pixels without the other"
    SIZE_IS_A_DICT = "a processor's `size` is a plain dict"
    PATHS_SKIP_PILLOW = "an image path is decoded by torchvision or torchcodec, which know fewer formats"
    PATHS_IGNORE_EXIF = "an image path is decoded without its EXIF rotation"
    PATHS_LACK_HEIF = "an image path is decoded by torchvision, which knows neither HEIC nor AVIF"
    NO_ASSISTANT_MASKS = "a processor gives no usable mask of the assistant's tokens"
    TOKENIZER_AS_SAVED = "every tokenizer is its tokenizer.json"
    UNLISTED_TOKENIZER_AS_SAVED = "a tokenizer is its tokenizer.json if no class is listed for its model type"
    OTHER_TOKENIZER_AS_SAVED = "a tokenizer is its tokenizer.json if it states another class than the listed one"
    STATED_TOKENIZER_WINS = "a tokenizer is of the class that it states, even where its file is listed for its type"
    QWEN3_5_AS_STATED = "Qwen3.5's tokenizer is of the class that it states, which is Qwen2's"
    SMOLVLM_AS_GPT2 = "a tokenizer of model type smolvlm is of the class that it states, which is GPT-2's"
    GEMMA4_STACKS_VIDEOS = "Gemma 4 needs equally many frames in all videos of a row"
    REWRITES_URL_PARTS = "rendering a conversation turns the caller's `image_url` parts into another form"
    COARSE_SLICES = "MiniCPM-V rounds a slice to four patches, even where it merges only two"
    GROUPING_IS_A_FLAG = "the Trainer takes `group_by_length: true`, and no `train_sampling_strategy`"
    VIDEO_SOUND_BY_HAND = "the caller loads a video's audio for an Omni processor, and the usual loaders need one"


# From the first release that has the quirk, up to the first that no longer does.
_RANGES = (
    (Quirk.WRAPPED_VIDEO, (5, 10), (5, 25)),
    (Quirk.UNPADDED_BUDGET, _OLDEST, (5, 26)),
    (Quirk.ROUNDED_FRAMES, _OLDEST, (5, 0)),
    (Quirk.ROUNDED_FRAMES, (5, 15), (5, 26)),
    (Quirk.SMALL_FRAMES_RAISE, _OLDEST, (5, 15)),
    (Quirk.SINGLE_FRAME_PASSES, (5, 0), (5, 15)),
    (Quirk.LONE_MAX_PIXELS_IGNORED, _OLDEST, (5, 0)),
    (Quirk.LONE_CALL_LIMIT_IGNORED, _OLDEST, (5, 18)),
    (Quirk.SIZE_IS_A_DICT, _OLDEST, (5, 4)),
    (Quirk.PATHS_SKIP_PILLOW, (5, 6), None),
    (Quirk.PATHS_IGNORE_EXIF, (5, 6), (5, 20)),
    (Quirk.PATHS_LACK_HEIF, (5, 6), (5, 20)),
    (Quirk.NO_ASSISTANT_MASKS, _OLDEST, (5, 18)),
    (Quirk.TOKENIZER_AS_SAVED, _OLDEST, (5, 0)),
    (Quirk.UNLISTED_TOKENIZER_AS_SAVED, (5, 0), (5, 3)),
    (Quirk.OTHER_TOKENIZER_AS_SAVED, (5, 0), (5, 6)),
    (Quirk.STATED_TOKENIZER_WINS, (5, 6), (5, 7)),
    (Quirk.QWEN3_5_AS_STATED, _OLDEST, (5, 18)),
    (Quirk.SMOLVLM_AS_GPT2, _OLDEST, (5, 13)),
    (Quirk.GEMMA4_STACKS_VIDEOS, _OLDEST, (5, 19)),
    (Quirk.REWRITES_URL_PARTS, (5, 6), (5, 20)),
    (Quirk.COARSE_SLICES, _OLDEST, (5, 21)),
    (Quirk.GROUPING_IS_A_FLAG, _OLDEST, (5, 2)),
    (Quirk.VIDEO_SOUND_BY_HAND, _OLDEST, (5, 23)),
)


def parse_version(text: str) -> Version:
    """Parse X.Y.Z. A plain X.Y stands for its last patch release."""
    match = re.fullmatch(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?(?:[.+]?[a-z][\w.]*)?", text, re.ASCII)
    if match is None:
        raise VllintError(f"--transformers should be a version such as 4.57 or {NEWEST}, not {text!r}")
    version = int(match[1]), int(match[2]), int(match[3] or _LAST_PATCH)
    if version < _OLDEST:
        raise VllintError(f"--transformers {text} is too old; vllint knows 4.57 and later")
    return version


def is_release(given: str, release: str) -> bool:
    """Whether the version that a user gave names this release."""
    version, released = parse_version(given), parse_version(release)
    return version in (released, (*released[:2], _LAST_PATCH))


@lru_cache
def quirks_of(text: str) -> frozenset[Quirk]:
    version = parse_version(text)
    return frozenset(quirk for quirk, first, end in _RANGES if first <= version and (end is None or version < end))
