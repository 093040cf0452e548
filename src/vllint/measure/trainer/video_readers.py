"""How decord 0.6.0 differs from torchcodec, by which a video's header was read.

qwen-vl-utils takes whichever of the two is installed, unless a variable names one.
"""

from vllint.core.findings import Failure
from vllint.media.kinds.base import MediaInfo

QWEN_VARIABLE = "FORCE_QWENVL_VIDEO_READER"
_ENCODE = "Encode it again as H.264 in an mp4, or have torchcodec read it."
_REMUX = "Remux it: ffmpeg -i IN -c copy OUT.mp4"
MAY_MISS = Failure(
    "library", "is MPEG-TS in which a seek misses its frame, and decord fails on some such files", _REMUX
)
# By the reader's name, and then by the video's flaw.
FAILURES = {
    "torchcodec": {"seeking": Failure("library", "is MPEG-TS in which torchcodec can't seek", _REMUX)},
    "decord": {
        "new codec": Failure("library", "is in AV1 or a later codec, which decord can't decode", _ENCODE),
        "no length": Failure("library", "has a header that states no length or rate, which decord needs", _ENCODE),
    },
}


def reader_unknown(variable: str | None) -> str:
    return f"torchcodec and decord take other frames from a video; set {variable} to the one that training uses"


def by_decord(info: MediaInfo) -> MediaInfo:
    """The header as decord reads it: it counts frames that an edit list hides, and believes the stated rate."""
    frames, fps = info.frames + info.hidden_frames, info.stated_fps or info.fps
    assert fps is not None
    return info._replace(frames=frames, fps=fps, seconds=frames / fps, hidden_frames=0)
