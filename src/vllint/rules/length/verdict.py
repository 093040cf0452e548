"""What the length limit does to a row. The three length rules each report their own share of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from vllint.dialects.sample import ChatSample, Kind
from vllint.families.base import Layout
from vllint.measure.length import Bounds, Extent, extent_past
from vllint.measure.measurement import AnyRow, Context
from vllint.measure.obstacles import Obstacle
from vllint.rules.base import Problem, Results, Unchecked
from vllint.settings import Settings, flag

_UNDECIDED = "a preset has no vocabulary, and the row is near the limit; name a model folder or Hub id"


class _Verdict(NamedTuple):
    rule: str | None  # None: it holds for all three
    result: Problem | Unchecked


def no_limit(context: Context) -> str | None:
    return "no length limit given" if context.max_length is None else None


def share_of(rule: str) -> Callable[[AnyRow], Results]:
    def check(row: AnyRow) -> Results:
        if "length" not in row.memo:
            row.memo["length"] = _verdicts(row)
        verdicts = row.memo["length"]
        return verdicts and [result for name, result in verdicts if name in (rule, None)]

    return check


def _verdicts(row: AnyRow) -> list[_Verdict]:
    limit = row.context.max_length
    extent = extent_past(row, limit) if limit else None
    if extent is None or limit is None:
        return []
    if isinstance(extent, Obstacle):
        return [_Verdict(None, Unchecked(extent.reason))]
    length, media_end, answer = extent
    if length.low <= limit:
        undecided = {"over-length": True, "truncated-media": media_end.high > limit}
        undecided["truncated-answer"] = answer is None or answer.high >= limit
        return [_Verdict(rule, Unchecked(_UNDECIDED)) for rule, is_open in undecided.items() if is_open]
    start = f"the row has {_amount(length)} tokens, and the limit of {limit:,}"
    if media_end.low > limit:
        what = f"{start} cuts its media, which end at token {_amount(media_end)}"
        return [_Verdict("truncated-media", _problem(row, extent, limit, what))]
    verdicts = [_Verdict("truncated-media", Unchecked(_UNDECIDED))] if media_end.high > limit else []
    if answer is not None and answer.low >= limit:
        what = f"{start} leaves no trained token: the answer starts after token {_amount(answer)}"
        return [*verdicts, _Verdict("truncated-answer", _problem(row, extent, limit, what))]
    if answer is not None and answer.high >= limit:
        verdicts.append(_Verdict("truncated-answer", Unchecked(_UNDECIDED)))
    lost = _amount(Bounds(length.low - limit, length.high - limit))
    part = "the answer, with its end-of-turn token" if answer and answer.high < limit else "text"
    return [
        *verdicts,
        _Verdict("over-length", _problem(row, extent, limit, f"{start} cuts off the last {lost} of {part}")),
    ]


def _amount(bounds: Bounds) -> str:
    return f"{bounds.low:,}" if bounds.exact is not None else f"{bounds.low:,} or more"


def _problem(row: AnyRow, extent: Extent, limit: int, what: str) -> Problem:
    length = extent.length
    ways = [f"--max-length {length.high}"]
    # Stored tokens can't shrink without tokenizing again, whatever the pixel limit.
    if isinstance(row.sample, ChatSample) or not row.expanded:
        for setting in ("max_pixels", "video_max_pixels"):
            if value := _largest_fitting(row, setting, length.high - limit):
                ways.append(f"{flag(setting)} {value}")
    surely = "" if length.exact is not None else "surely "
    from_ids = not isinstance(row.sample, ChatSample) and not isinstance(row.sample.tokens, str)
    message = f"{what}; it {surely}fits with {' or '.join(ways)}"
    return Problem(message, None, limit, length.low, by_model=not from_ids)


def _largest_fitting(row: AnyRow, setting: str, excess: int) -> int | None:
    """The largest pixel limit that takes `excess` tokens off the row's images, or its videos."""
    kind: Kind = "video" if setting.startswith("video") else "image"
    context = row.context
    items = [(item.info, item.layout) for item in row.items if item.kind == kind and item.info and item.layout]
    allowed = sum(layout.tokens for _, layout in items) - excess

    def fits(value: int) -> bool:
        changed: dict[str, Any] = {setting: value}
        family = context.model.family.with_settings(Settings(**changed))
        layouts = [context.trainer.layout(family, kind, info) for info, _ in items]
        return all(isinstance(one, Layout) for one in layouts) and allowed >= sum(
            one.tokens for one in layouts if isinstance(one, Layout)
        )

    key = (setting, allowed, *(info for info, _ in items))
    if key not in context.cache:
        low, high = (context.model.family.limit(setting.replace("max", "min")), context.model.family.limit(setting))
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
