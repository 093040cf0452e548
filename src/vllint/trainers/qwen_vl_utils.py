"""Trainer `qwen-vl-utils`: the recipe of Qwen's model cards, process_vision_info and then the processor."""

import os
from collections.abc import Iterator

from vllint.dialects.sample import ChatSample, MediaRef, Row
from vllint.families.base import Prepared
from vllint.findings import DraftFinding, Failure
from vllint.modalities.base import Kind, MediaInfo
from vllint.trainers.base import Options, Trainer
from vllint.trainers.fetching import Fetcher, options_in
from vllint.trainers.reading import holder

_DEAD_VARIABLES = ("MAX_PIXELS", "MIN_PIXELS", "VIDEO_MAX_PIXELS", "VIDEO_MIN_PIXELS")


class QwenVlUtils(Trainer):
    name = "qwen-vl-utils"
    title = "qwen-vl-utils 0.0.14"
    opens_with_pillow = True

    def ignored_settings(self) -> Iterator[DraftFinding]:
        for name in _DEAD_VARIABLES:
            if os.environ.get(name):
                message = f"the environment variable {name} does nothing under {self.title}"
                yield DraftFinding(message, name, remedy="Put max_pixels or min_pixels in each image or video instead.")
        most = Fetcher().pixel_limit(self.family, "video_max_pixels")
        if (self.settings.video_max_pixels or 0) > most:
            yield DraftFinding(f"qwen-vl-utils never gives a frame more than {most} pixels", "--video-max-pixels")

    def pixel_limit(self, setting: str) -> int:
        return getattr(self.settings, setting, None) or Fetcher().pixel_limit(self.family, setting)

    def item_options(self, sample: ChatSample, row: Row, ref: MediaRef) -> Options:
        return options_in(holder(row, ref.at))

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        # Qwen3's recipe turns the processor's own resizing off.
        return self._fetch(kind, info, options, resize=not self.family.runs_per_frame)

    def _fetch(self, kind: Kind, info: MediaInfo, options: Options, resize: bool) -> Prepared | Failure | None:
        """vllint's flags stand for options that every item is given, unless it has its own."""
        settings = self.settings
        flags: dict[str, float | None] = {"min_pixels": settings.min_pixels, "max_pixels": settings.max_pixels}
        if kind == "video":
            fps = None if "nframes" in dict(options) else settings.fps
            flags = {"max_pixels": settings.video_max_pixels, "fps": fps, "max_frames": settings.max_frames}
        return Fetcher().fetch(self.family, kind, info, options_in(flags) + options, resize)


TRAINER = QwenVlUtils
