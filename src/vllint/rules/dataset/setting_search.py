"""Search for settings under which a file's stored tokens would match its media."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllint.core.settings import flag
from vllint.data.dialects.sample import Grid
from vllint.measure.row import Context
from vllint.measure.trainer.base import Trainer
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.models import load_model
from vllint.models.families.base import Layout
from vllint.models.families.presets import AUDIO_PRESETS, VISION_PRESETS

# An item's kind, its MediaInfo as a plain tuple, its stored grid, and its stored placeholders.
Observation = tuple[Kind, tuple[Any, ...], Grid | None, int]

_PIXEL_SETTINGS: dict[str, Kind] = {"max_pixels": "image", "min_pixels": "image", "video_max_pixels": "video"}
_FRAME_SETTINGS = {"fps": (1.0, 2.0, 0.5, 4.0, 3.0, 8.0), "max_frames": (8, 16, 32, 64, 128, 256, 512)}
_MOST_PIXELS = 2**32
# A range of limits gives the same grids. These are the ones that trainers and model cards use.
_USUAL_LIMITS = (
    1280 * 28 * 28, 768 * 768, 512 * 512, 256 * 28 * 28, 512 * 28 * 28, 576 * 28 * 28, 768 * 28 * 28,
    1024 * 28 * 28, 1024 * 1024, 1280 * 32 * 32, 2048 * 28 * 28, 256 * 256, 128 * 28 * 28, 64 * 28 * 28,
    128 * 128, 384 * 384,
    16384 * 28 * 28, 16384 * 32 * 32, 24576 * 32 * 32, 4 * 32 * 32, 4 * 28 * 28,
)  # fmt: skip


class Alternative(NamedTuple):
    """Another value for one setting, and the trainer under it."""

    flag: str
    own_name: str | None  # the trainer's name for the setting
    value: Any
    current: Any
    trainer: Trainer


def fits(observation: Observation, trainer: Trainer) -> bool:
    """Whether the trainer would give an item its stored grid or, if it has none, its stored number of tokens."""
    kind, info, grid, tokens = observation
    layout = trainer.media.layout(kind, MediaInfo(*info))
    return isinstance(layout, Layout) and (layout.grid == grid if grid else layout.tokens == tokens)


def candidates(failing: list[Observation], passing: list[Observation], context: Context) -> list[Alternative]:
    """The few alternatives that do best on a sample of items. The caller tests them on all rows."""
    scored = []
    for alternative in _alternatives(failing, context):
        if all(fits(one, alternative.trainer) for one in passing):
            scored.append((sum(fits(one, alternative.trainer) for one in failing), alternative))
    scored.sort(key=lambda pair: -pair[0])
    return [alternative for score, alternative in scored[:4] if score]


def _alternatives(failing: list[Observation], context: Context) -> Iterator[Alternative]:
    model = context.model
    if not model.family.has_grids:  # none of these settings reaches such a processor
        return
    for name in AUDIO_PRESETS if model.family.audio_encoder else VISION_PRESETS:
        if name != model.name and (preset := load_model(name, context.settings)).family.tokens == model.family.tokens:
            trainer = type(context.trainer)(context.settings, preset, preset.family)
            yield Alternative("--model", None, name, model.name, trainer)
    wrong = [one for one in failing if not fits(one, context.trainer)]
    for setting, kind in _PIXEL_SETTINGS.items():
        if items := [one for one in wrong if one[0] == kind]:
            unit = (model.family.patch(kind) * model.family.merge(kind)) ** 2
            edges = sorted({_least_value(one, setting, context) for one in items}, reverse=True)[:40]
            rounded = [-(-edge // step) * step for step in (unit, 10_000, 1) for edge in edges]
            for value in dict.fromkeys((*_USUAL_LIMITS, *rounded)):
                yield _changing(setting, value, context.trainer.media.pixel_limit(setting), context)
    if "video" in model.family.grid_kinds and any(one[0] == "video" for one in wrong):
        for setting, values in _FRAME_SETTINGS.items():
            yield from (_changing(setting, value, getattr(context.settings, setting), context) for value in values)


def _changing(setting: str, value: float, current: float | None, context: Context) -> Alternative:
    own_name = context.trainer.setting_names.get(setting)
    return Alternative(flag(setting), own_name, value, current, context.trainer.with_setting(setting, value))


def _least_value(observation: Observation, setting: str, context: Context) -> int:
    """The lowest limit that gives at least the stored number of tokens."""
    kind, info, grid, tokens = observation
    family = context.family
    wanted = grid[0] * grid[1] * grid[2] // family.merge(kind) ** 2 if grid else tokens
    low, high = 0, _MOST_PIXELS
    while high - low > 1:
        middle = (low + high) // 2
        made = context.tokens_under(setting, middle, kind, MediaInfo(*info), ())
        low, high = (low, middle) if made is not None and made >= wanted else (middle, high)
    return high
