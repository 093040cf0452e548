"""What the user asked for. `None` leaves the choice to the model or the trainer."""

import math
from dataclasses import dataclass
from typing import Any

from vllint.errors import VllintError

ENGINES = ("fast", "processor")
_POSITIVE = ("max_length", "min_pixels", "max_pixels", "video_max_pixels", "fps", "max_frames", "jobs")
_LARGEST = 10**12


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str | None = None
    engine: str | None = None
    trainer: str = "hf"
    transformers: str | None = None
    # The trainer's own settings, under its own names; they come from --train-config.
    trainer_options: tuple[tuple[str, Any], ...] = ()
    columns: tuple[tuple[str, str], ...] = ()
    max_length: int | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None
    video_max_pixels: int | None = None
    fps: float | None = None
    max_frames: int | None = None
    media_root: str | None = None
    decode: bool = False
    no_media: bool = False
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    jobs: int | None = None

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            value = getattr(self, name)
            if value is not None and not (0 < value <= _LARGEST and math.isfinite(value)):
                raise VllintError(f"{flag(name)} must be above 0 and at most 10^12, not {value}")
        if self.engine not in (None, *ENGINES):
            raise VllintError(f"unknown engine {self.engine!r}; choose {' or '.join(ENGINES)}")
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise VllintError(f"--min-pixels {self.min_pixels} is above --max-pixels {self.max_pixels}")
        if self.no_media and (self.decode or self.engine == "processor"):
            other = "--decode" if self.decode else "--engine processor"
            raise VllintError(f"--no-media opens no files, so it can't go with {other}")


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")
