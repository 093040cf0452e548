"""How qwen-vl-utils resizes an image and samples a video. ms-swift, verl, EasyR1 and Unsloth do the same."""

import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from vllint.core.findings import Failure
from vllint.measure.trainer.media import ItemOptions
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.models.families.base import Family, Prepared
from vllint.models.families.qwen2 import MAX_ASPECT_RATIO

OPTION_KEYS = (
    "min_pixels", "max_pixels", "resized_height", "resized_width", "total_pixels", "fps", "nframes",
    "min_frames", "max_frames", "video_start", "video_end", "sample_fps", "raw_fps",
)  # fmt: skip
_GROUP = 2
_LARGEST = 10**12


class _RaisesError(Exception):
    """qwen-vl-utils would raise. The arguments are those of a Failure."""


class Fetcher(NamedTuple):
    """The module-level settings of qwen-vl-utils, with its resizing and sampling. Limits are in tokens."""

    image_min: int = 4
    image_max: int = 16384
    video_min: int = 128
    video_max: int = 768
    fps: float = 2.0
    min_frames: int = 4
    max_frames: int = 768
    sequence: int = 128_000
    # Unsloth's copy rounds to the model's factor, but its limits are in tokens of 28 pixels, and may be in any order.
    factor: int = 0  # where it is not the family's
    unit: int = 0  # the side of a token in the limits, where it is not the factor
    minds_order: bool = True

    def pixel_limit(self, family: Family, setting: str) -> int:
        kind = "video" if setting.startswith("video") else "image"
        return int(getattr(self, f"{kind}_{'min' if 'min' in setting else 'max'}") * _factor(family) ** 2)

    def fetch(
        self, family: Family, kind: Kind, info: MediaInfo, options: ItemOptions, resize: bool
    ) -> Prepared | Failure | None:
        given, factor = dict(options), self.factor or _factor(family)
        try:
            for key, value in options:
                if key in OPTION_KEYS and (value is None or not (0 < value < _LARGEST or key.startswith("video_"))):
                    raise _RaisesError("library", f"has a {key} that is not a usable number", "Correct it.")
            if kind == "image":
                return Prepared(*self._image(info.width, info.height, factor, given), resize=resize)
            return self._video(info, factor, given)._replace(resize=resize) if kind == "video" else None
        except _RaisesError as error:
            return Failure(*error.args)

    def _image(self, width: int, height: int, factor: int, given: dict[str, Any]) -> tuple[int, int]:
        least, most = (tokens * (self.unit or factor) ** 2 for tokens in (self.image_min, self.image_max))
        if "resized_height" in given and "resized_width" in given:
            return self._fit(given["resized_width"], given["resized_height"], factor, least, most)
        return self._fit(width, height, factor, given.get("min_pixels", least), given.get("max_pixels", most))

    def _video(self, info: MediaInfo, factor: int, given: dict[str, Any]) -> Prepared:
        width, height = info.width, info.height
        if info.fps is None:
            # It passes its factor where a patch size is expected, so a list's frames are first cut to twice that.
            width, height = self._image(width, height, 2 * factor, given)
            rate = given.get("raw_fps", given.get("sample_fps", 2.0))
            seconds = tuple(index / rate for index in range(info.frames + -info.frames % _GROUP))
        else:
            seconds = tuple(index / info.fps for index in self._frames(info.frames, info.fps, given))
        if "resized_height" in given and "resized_width" in given:
            return Prepared(*self._image(width, height, factor, given), seconds)
        area = (self.unit or factor) ** 2
        least = given.get("min_pixels", self.video_min * area)
        total = given.get("total_pixels", self.sequence * area * 0.9)
        most = max(min(self.video_max * area, total / len(seconds) * _GROUP), int(least * 1.05))
        return Prepared(*self._fit(width, height, factor, least, min(given.get("max_pixels", most), most)), seconds)

    def _fit(self, width: float, height: float, factor: int, least: float, most: float) -> tuple[int, int]:
        if most < least and self.minds_order:
            reason = f"has a max_pixels of {most:.0f}, under its min_pixels of {least:.0f}"
            raise _RaisesError("library", reason, "Raise max_pixels, or give the item a lower min_pixels.")
        if (ratio := max(height, width) / min(height, width)) > MAX_ASPECT_RATIO:
            reason = f"has an aspect ratio of {ratio:.1f}, over the limit of {MAX_ASPECT_RATIO}"
            raise _RaisesError("geometry", reason)
        columns, rows = max(1, round(width / factor)), max(1, round(height / factor))
        if columns * rows * factor**2 > most:
            shrink = math.sqrt(height * width / most) if most else math.inf
            columns, rows = math.floor(width / shrink / factor), math.floor(height / shrink / factor)
        elif columns * rows * factor**2 < least:
            grow = math.sqrt(least / (height * width))
            columns, rows = (math.ceil(side * grow / factor) for side in (width, height))
        if not columns or not rows:
            raise _RaisesError("geometry", "would be resized to nothing", "Raise the pixel limit.")
        return columns * factor, rows * factor

    def _frames(self, total: int, fps: float, given: dict[str, Any]) -> list[int]:
        def frame(key: str) -> float:
            return float(max(0.0, min(given[key], total / fps)) * fps)

        first = math.ceil(frame("video_start")) if "video_start" in given else 0
        last = min(math.floor(frame("video_end")), total - 1) if "video_end" in given else total - 1
        there = max(last - first + 1, 0)
        if "nframes" in given:
            if "fps" in given:
                raise _RaisesError("library", "has both fps and nframes", "Give one of them.")
            wanted = round(given["nframes"] / _GROUP) * _GROUP
        else:
            least = math.ceil(given.get("min_frames", self.min_frames) / _GROUP) * _GROUP
            most = given.get("max_frames", min(self.max_frames, there)) // _GROUP * _GROUP
            by_rate = max(there / fps * given.get("fps", self.fps), least)
            wanted = math.floor(min(by_rate, most, there) / _GROUP) * _GROUP
        if not _GROUP <= wanted <= there:
            reason = (
                f"gives {there} frames to take {max(wanted, _GROUP)} from, which qwen-vl-utils reports as a fault "
                "of torchvision's read_video"
            )
            raise _RaisesError("geometry", reason, "Use a longer clip, or ask for fewer frames.")
        return _spread(first, last, wanted)


def options_in(values: Mapping[str, Any]) -> ItemOptions:
    """The options among an item's keys. A value that is no number becomes None; Arrow's nulls count as absent."""
    if values.keys().isdisjoint(OPTION_KEYS):
        return ()
    return tuple(
        (key, value if type(value) in (int, float) and abs(value) < _LARGEST else None)
        for key in OPTION_KEYS
        if (value := values.get(key)) is not None
    )


def _factor(family: Family) -> int:
    return 2 * family.patch("image")


def _spread(first: int, last: int, number: int) -> list[int]:
    """torch.linspace, rounded: it works in single precision, from each end towards the middle."""

    def single(value: float) -> float:
        return float(struct.unpack("f", struct.pack("f", value))[0])

    step = single((last - first) / (number - 1))
    return [
        round(single(first + step * index if index < number // 2 else last - step * (number - 1 - index)))
        for index in range(number)
    ]
