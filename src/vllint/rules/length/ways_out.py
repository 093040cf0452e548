"""A length finding, with the settings under which the row would fit."""

from typing import NamedTuple

from vllint.dialects.sample import ChatSample, Kind
from vllint.families.base import Layout
from vllint.measure.length import Bounds, Extent
from vllint.measure.measurement import AnyRow
from vllint.measure.trial import with_setting
from vllint.rules.base import Problem, Unchecked

UNDECIDED = Unchecked("a preset has no vocabulary, and the row is near the limit; name a model folder or Hub id")


class Verdict(NamedTuple):
    rule: str | None  # None: it holds for all three length rules
    result: Problem | Unchecked


def amount(bounds: Bounds) -> str:
    return f"{bounds.low:,}" if bounds.exact is not None else f"{bounds.low:,} or more"


def problem(row: AnyRow, extent: Extent, limit: int, what: str) -> Problem:
    length, trainer = extent.length, row.context.trainer
    ways = [trainer.spelled("max_length", length.high)]
    # Stored tokens can't shrink without tokenizing again, whatever the pixel limit.
    if isinstance(row.sample, ChatSample) or not row.expanded:
        for setting in ("max_pixels", "video_max_pixels"):
            if value := _largest_fitting(row, setting, length.high - limit):
                ways.append(trainer.spelled(setting, value))
    surely = "" if length.exact is not None else "surely "
    from_ids = not isinstance(row.sample, ChatSample) and not isinstance(row.sample.tokens, str)
    message = f"{what}; it {surely}fits with {' or '.join(ways)}"
    return Problem(message, None, limit, length.low, by_model=not from_ids, told=True)


def _largest_fitting(row: AnyRow, setting: str, excess: int) -> int | None:
    """The largest pixel limit that takes `excess` tokens off the row's images, or its videos."""
    kind: Kind = "video" if setting.startswith("video") else "image"
    context = row.context
    items = [
        (item.info, item.options, item.layout) for item in row.items if item.kind == kind and item.info and item.layout
    ]
    allowed = sum(layout.tokens for *_, layout in items) - excess

    def fits(value: int) -> bool:
        trainer, family = with_setting(context, setting, value)
        layouts = [trainer.layout(family, kind, info, options) for info, options, _ in items]
        return all(isinstance(one, Layout) for one in layouts) and allowed >= sum(
            one.tokens for one in layouts if isinstance(one, Layout)
        )

    key = (setting, allowed, *(item[:2] for item in items))
    if key not in context.cache:
        low, high = (
            context.trainer.pixel_limit(context.model.family, name) for name in (setting.replace("max", "min"), setting)
        )
        found = None
        if items and allowed > 0 and low < high and fits(low):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if fits(middle) else (low, middle)
            found = low
        if len(context.cache) > 2**14:
            context.cache.clear()
        context.cache[key] = found
    result: int | None = context.cache[key]
    return result
