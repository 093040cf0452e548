"""What opening a media item can tell."""

from typing import Literal, NamedTuple

# Pillow refuses anything larger as a decompression bomb.
MAX_PIXELS = 2 * 89_478_485


class MediaInfo(NamedTuple):
    """Sizes are as displayed, after any rotation that the file asks for."""

    width: int
    height: int
    format: str
    frames: int = 1
    fps: float | None = None  # None for an image or a list of frames
    rotated: bool = False  # metadata turns it a quarter turn, so width and height were swapped
    animated: bool = False
    # What a video's header states, which some trainers go by. Matroska states no frames and no length.
    stated_frames: int = 0
    stated_seconds: float | None = None
    stated_fps: float | None = None


class MediaFault(NamedTuple):
    """Why there is no MediaInfo. `skipped` is no fault of the data: vllint did not look."""

    cause: Literal["missing", "unreadable", "oversized", "skipped"]
    reason: str
    found_as: tuple[str, ...] = ()  # for a missing file, the paths that would have worked
    found_under: tuple[str, ...] = ()  # and the media roots under which it stands as written


class DamageError(Exception):
    """Raised by the header readers; the message completes "the file ..."."""


class OversizedError(Exception):
    pass
