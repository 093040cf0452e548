"""One row's sizes, for `stats` and for the length plot."""

from typing import NamedTuple

from vllint.dialects.sample import ChatSample
from vllint.families.base import Layout
from vllint.measure.length import Extent, exact_length, extent_past
from vllint.measure.measurement import AnyRow, Context
from vllint.measure.obstacles import Obstacle
from vllint.measure.rows import measure
from vllint.measure.trial import with_setting
from vllint.media.info import MediaInfo
from vllint.pipeline.counting import media_entry
from vllint.trainers.base import Options

# The pixel limits that `stats` tries, as tokens for one image.
IMAGE_BUDGETS = (4096, 2048, 1280, 1024, 768, 512, 256, 128)


class Profile(NamedTuple):
    modality: str
    visual: int = 0
    # The least and the most that each can be; equal when the model has a vocabulary.
    length: tuple[int, int] = (0, 0)
    media_end: tuple[int, int] = (0, 0)
    savings: tuple[int, ...] = ()  # tokens saved under each of the lower pixel_limits()
    obstacle: str | None = None


def pixel_limits(context: Context) -> list[int]:
    """The limit in force, and then the lower ones to try."""
    family = context.model.family
    if not family.has_grids:
        return [0]
    least, most = (context.trainer.pixel_limit(family, name) for name in ("min_pixels", "max_pixels"))
    unit = (family.patch("image") * family.merge("image")) ** 2
    limits = (budget * unit for budget in IMAGE_BUDGETS)
    return [most, *(limit for limit in limits if least <= limit < most)]


def profile_row(row: AnyRow) -> Profile:
    """Of a preference row, the longer branch."""
    profile = _profile(row)
    if isinstance(row.sample, ChatSample) and row.sample.rejected is not None and profile.obstacle is None:
        other = _profile(measure(row.sample.rejected, row.context))
        return other if other.obstacle or other.length[1] > profile.length[1] else profile
    return profile


def _profile(row: AnyRow) -> Profile:
    modality = "+".join(sorted({item.kind for item in row.items})) or "text"
    extent = extent_past(row, 1)
    if isinstance(extent, Obstacle):
        return Profile(modality, obstacle=extent.reason)
    visual = sum(media_entry(row, item)["tokens"] or 0 for item in row.items)
    length, media_end = ((1, 1), (0, 0)) if not isinstance(extent, Extent) else (extent.length, extent.media_end)
    if not isinstance(row.sample, ChatSample) and isinstance(exact := exact_length(row), int):
        padding = length[0] - exact  # on the left, which a collator adds anew
        length, media_end = (exact, exact), (max(media_end[0] - padding, 0), max(media_end[1] - padding, 0))
    savings = [
        _savings(row.context, item.info, item.options, item.layout.tokens)
        for item in row.items
        if item.kind == "image" and item.info and item.layout
    ]
    totals = tuple(map(sum, zip(*savings, strict=True)))
    return Profile(modality, visual, (length[0], length[1]), (media_end[0], media_end[1]), totals)


def _savings(context: Context, info: MediaInfo, options: Options, tokens: int) -> tuple[int, ...]:
    key = ("savings", info, options)
    if key not in context.cache:
        if len(context.cache) > 2**14:
            context.cache.clear()
        trials = (with_setting(context, "max_pixels", limit) for limit in pixel_limits(context)[1:])
        layouts = (trainer.layout(family, "image", info, options) for trainer, family in trials)
        context.cache[key] = tuple(max(tokens - one.tokens, 0) if isinstance(one, Layout) else 0 for one in layouts)
    savings: tuple[int, ...] = context.cache[key]
    return savings
