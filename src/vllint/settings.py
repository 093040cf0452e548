"""What the user asked for. `None` leaves the choice to the model or the trainer."""

import math
from dataclasses import dataclass, field
from typing import Any

from vllint.errors import VllintError

ENGINES = ("fast", "processor")
EXECUTORS = ("local", "ray")
_POSITIVE = ("max_length", "min_pixels", "max_pixels", "video_max_pixels", "fps", "max_frames", "max_row_bytes", "jobs")
_LARGEST = 10**12


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How one dataset is read and checked."""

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
    allow_remote: bool = False
    trust_remote_code: bool = False
    skip_non_datasets: bool = False
    max_row_bytes: int = 256 * 2**20
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    jobs: int | None = None
    executor: str = "local"
    address: str | None = None

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            value = getattr(self, name)
            if value is not None and not (0 < value <= _LARGEST and math.isfinite(value)):
                raise VllintError(f"{flag(name)} must be above 0 and at most 10^12, not {value}")
        if self.engine not in (None, *ENGINES):
            raise VllintError(f"unknown engine {self.engine!r}; choose {' or '.join(ENGINES)}")
        if self.executor not in EXECUTORS:
            raise VllintError(f"unknown executor {self.executor!r}; choose {' or '.join(EXECUTORS)}")
        if self.address is not None and self.executor != "ray":
            raise VllintError("--address needs --executor ray")
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise VllintError(f"--min-pixels {self.min_pixels} is above --max-pixels {self.max_pixels}")
        if self.no_media and (self.decode or self.engine == "processor"):
            other = "--decode" if self.decode else "--engine processor"
            raise VllintError(f"--no-media opens no files, so it can't go with {other}")


@dataclass(frozen=True, kw_only=True)
class Reporting:
    """How a whole run is reported, and when it fails."""

    format: str = "text"
    output: str | None = None
    show_all: bool = False
    quiet: bool = False
    fail_on: str = "error"
    max_error_rate: float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if self.fail_on not in ("error", "warning"):
            raise VllintError(f"--fail-on takes error or warning, not {self.fail_on!r}")


@dataclass(frozen=True)
class Given:
    """The options that were spelled out, on the command line or in a call. They beat every config file."""

    values: dict[str, Any] = field(default_factory=dict)
    config: str | None = None  # this file, in place of the one found by walking up
    isolated: bool = False


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def share(name: str, value: str | float, *, bare_percent: bool = False) -> float:
    """20% or 0.2. A gate takes no bare 2 for 2%: lowered to 1, it would let everything through."""
    text = str(value)
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    is_percent = text.endswith("%") or (bare_percent and number > 1)
    if not 0 <= number <= (100 if is_percent else 1):
        raise VllintError(f"{name} takes a share such as 2% or 0.02, not {value!r}")
    return number / 100 if is_percent else number
