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
    """A way in which some versions of transformers behave: those versions, and what they do.

    "5.10-5.25" runs from the first release with the quirk to the first without it. Either end may be left open.
    """

    WRAPPED_VIDEO = "5.10-5.25", "a Qwen3 video has one more pair of vision delimiters round it"
    UNPADDED_BUDGET = "-5.26", "a Qwen3 clip is scaled by its frames before they are padded to a whole group"
    ROUNDED_FRAMES = "-5.0 5.15-5.26", "Qwen3 tests its pixel limits on a frame count that is rounded, not padded"
    SMALL_FRAMES_RAISE = "-5.15", "Qwen3 raises on a video with a side under one token"
    SINGLE_FRAME_PASSES = "5.0-5.15", "Qwen3 takes a clip of one frame"
    LONE_MAX_PIXELS_IGNORED = "-5.0", "Qwen3's image processor ignores max_pixels without min_pixels"
    LONE_CALL_LIMIT_IGNORED = "-5.18", "a call to a Qwen processor ignores min_pixels or max_pixels without the other"
    SIZE_IS_A_DICT = "-5.4", "a processor's `size` is a plain dict"
    PATHS_SKIP_PILLOW = "5.6-", "an image path is decoded by torchvision or torchcodec, which know fewer formats"
    PATHS_IGNORE_EXIF = "5.6-5.20", "an image path is decoded without its EXIF rotation"
    PATHS_LACK_HEIF = "5.6-5.20", "an image path is decoded by torchvision, which knows neither HEIC nor AVIF"
    NO_ASSISTANT_MASKS = "-5.18", "a processor gives no usable mask of the assistant's tokens"
    TOKENIZER_AS_SAVED = "-5.0", "every tokenizer.json is used as saved"
    UNLISTED_TOKENIZER_AS_SAVED = "5.0-5.3", "tokenizer.json is used as saved if no class is listed for the model type"
    OTHER_TOKENIZER_AS_SAVED = "5.0-5.6", "tokenizer.json is used as saved if its stated class is not the listed one"
    STATED_TOKENIZER_WINS = "5.6-5.7", "a tokenizer's stated class wins, even if its type is listed to use it as saved"
    QWEN3_5_AS_STATED = "-5.18", "Qwen3.5's tokenizer is of the class that it states, which is Qwen2's"
    SMOLVLM_AS_GPT2 = "-5.13", "a tokenizer of model type smolvlm is of the class that it states, which is GPT-2's"
    GEMMA4_STACKS_VIDEOS = "-5.19", "Gemma 4 needs equally many frames in all videos of a row"
    REWRITES_URL_PARTS = "5.6-5.20", "rendering a conversation turns the caller's `image_url` parts into another form"
    COARSE_SLICES = "-5.21", "MiniCPM-V rounds a slice to four patches, even where it merges only two"
    GROUPING_IS_A_FLAG = "-5.2", "the Trainer takes `group_by_length: true`, and no `train_sampling_strategy`"
    VIDEO_AUDIO_BY_HAND = "-5.23", "the caller loads a video's audio for an Omni processor, and loaders need a track"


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

    def includes(span: str) -> bool:
        first, end = (tuple(map(int, re.findall(r"\d+", release))) for release in span.split("-"))
        return first <= version and (not end or version < end)

    return frozenset(quirk for quirk in Quirk if any(map(includes, quirk.value[0].split())))
