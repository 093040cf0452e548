"""What an epoch would hold under other limits, and which of them to choose."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllint.commands.stats.usage import Usage, gain_under, higher_pixel_limits, pixel_limits
from vllint.core.distribution import Distribution
from vllint.engine.execution import Execution
from vllint.measure.row import Context
from vllint.rules.length import follows_pixels

TARGET = 0.99  # the share of rows that should fit
_STEP = 64  # an advised length limit is a multiple of this
_LEAST_UNIT = 28**2  # the step of an advised pixel limit, for a model whose tokens have no fixed size
EpochRow = tuple[Usage, int, Context]  # a row, how often the epoch draws it, and its dataset's context


class Choice(NamedTuple):
    """A length limit and a pixel limit, and the epoch that they give."""

    max_length: int
    max_pixels: int
    fit: float  # the share of the epoch's rows
    tokens: int


class Advice(NamedTuple):
    """The limits under which the TARGET share of the epoch's rows fits."""

    smallest: Choice  # the least limit that fits the target, at the present pixels
    needed: int  # that limit before it is rounded up
    longest: int  # the limit that fits every row
    present: Choice | None  # None without a limit
    # At the present limit: the most pixels that fit the target, if those are other ones than now.
    fewer_pixels: Choice | None
    more_pixels: Choice | None
    nearest: Choice | None  # the best that any pixel limit does, if none fits the target


@dataclass
class _Lengths:
    """The epoch's lengths under one pixel limit. A row counts as often as it is drawn."""

    longest: Distribution = field(default_factory=Distribution)  # of each row's branches
    cut: Distribution = field(default_factory=Distribution)  # of the branches that a limit would cut
    spared: Distribution = field(default_factory=Distribution)  # placeholders that no limit cuts
    droppable: Distribution = field(default_factory=Distribution)  # tokens, by the longest branch of their row
    whole: int = 0  # the tokens of rows that no limit touches

    def add(self, usage: Usage, times: int, gains: list[int]) -> None:
        """Count a row. `gains` are the tokens that this pixel limit adds to each of its branches."""
        longest = total = 0
        for (length, pads, _), gain in zip(usage.branches, gains, strict=True):
            longest = max(longest, length + gain)
            total += length + gain
            if usage.way in ("cuts", "cuts text"):
                self.cut[length + gain] += times
            if usage.way == "cuts text":
                self.spared[pads + gain] += times
        self.longest[longest] += times
        if usage.way == "drops":
            self.droppable[longest] += total * times
        elif usage.way == "keeps":
            self.whole += total * times

    def tokens(self, limit: int) -> int:
        cut = sum(min(length, limit) * rows for length, rows in self.cut.items())
        spared = sum((pads - limit) * rows for pads, rows in self.spared.items() if pads > limit)
        return cut + spared + self.droppable.up_to(limit) + self.whole


class Limits:
    """An epoch under other limits. It trains on `share` of the `rows`; with `swaps`, dropped rows are replaced."""

    def __init__(self, execution: Execution, rows: Callable[[], Iterator[EpochRow]], share: float, swaps: bool) -> None:
        context = execution.files[0].context
        self.max_length, self._reserved = context.max_length, context.trainer.limit.reserved_tokens
        self._share, self._swaps, self._rows = share, swaps, 0
        contexts = [file.context for file in execution.one_of_each_job]
        limits = {tuple(pixel_limits(one) + higher_pixel_limits(one)) for one in contexts}
        self.pixels = pixel_limits(context)[0]
        # Datasets with settings of their own have other pixel limits to try, so only the present one is shown.
        by_pixels = {pixels: _Lengths() for pixels in (limits.pop() if len(limits) == 1 else [self.pixels])}
        for usage, times, _ in rows():
            self._rows += times
            if times and usage.branches:
                for place, lengths in enumerate(by_pixels.values(), -1):  # the first is the present limit
                    lengths.add(usage, times, [gains[place] if place >= 0 else 0 for *_, gains in usage.branches])
        self._by_pixels = _distinct(by_pixels, self.pixels)
        if self.max_length and by_pixels[self.pixels].longest:
            self._add_largest_fitting(self.max_length, rows, context)

    def _add_largest_fitting(self, limit: int, rows: Callable[[], Iterator[EpochRow]], context: Context) -> None:
        """Add the largest pixel limit that fits, by searching the gap above the best round one in whole tokens."""
        room, measured = limit - self._reserved, self._by_pixels[self.pixels].longest.total()
        if not (values := self._gap(limit, context)):
            return
        fitting = Distribution()  # rows, by how many of the values they fit under
        for usage, times, row_context in rows():
            if times and usage.branches:
                fitting[_values_fitted(usage, row_context, values, room)] += times
        spare = measured - math.ceil(TARGET * measured - 1e-9)
        if not (number := fitting.percentile((spare + 1) / measured)):
            return
        pixels, lengths = values[number - 1], _Lengths()
        for usage, times, row_context in rows():
            if times and usage.branches:
                lengths.add(usage, times, [gain_under(pixels, images, row_context) or 0 for images in usage.images])
        self._by_pixels = dict(sorted((self._by_pixels | {pixels: lengths}).items(), reverse=True))

    def _gap(self, limit: int, context: Context) -> range:
        """The pixel limits between the highest that is known to fit and the next; empty if that is the present one."""
        least, present = (context.trainer.media.pixel_limit(name) for name in ("min_pixels", "max_pixels"))
        unit = max((context.family.patch("image") * context.family.merge("image")) ** 2, _LEAST_UNIT)
        best = next((one for one in self._by_pixels if self._at(limit, one).fit >= TARGET - 1e-9), None)
        if best == self.pixels:
            return range(0)
        low = max(least, unit) if best is None else best + 1
        high = min((one for one in self._by_pixels if one >= low), default=present if best is None else 0)
        if low >= high or not (context.family.has_grids or follows_pixels(context, "image", low, high)):
            return range(0)
        return range(-(-low // unit) * unit, high, unit)

    def choices(self, limits: Iterable[int]) -> list[Choice]:
        """These length limits and the advised one, under each distinct pixel limit, from the highest."""
        if (advice := self.advice()) is None:
            return []
        limits = sorted({*limits, advice.smallest.max_length})
        return [self._at(limit, pixels) for pixels in self._by_pixels for limit in limits]

    def advice(self) -> Advice | None:
        if not (lengths := self._by_pixels[self.pixels].longest):
            return None
        needed, longest = (lengths.percentile(share) + self._reserved for share in (TARGET, 1))
        rounded = -(-needed // _STEP) * _STEP
        if (limit := self.max_length) is None:
            return Advice(self._at(rounded, self.pixels), needed, longest, None, None, None, None)
        smallest = self._at(needed if needed <= limit <= rounded else rounded, self.pixels)
        options = [self._at(limit, pixels) for pixels in self._by_pixels]
        best = next((one for one in options if one.fit >= TARGET - 1e-9), None)
        fewer = best if best and best.max_pixels != self.pixels and needed > limit else None
        more = best if best and best.max_pixels > self.pixels and needed <= limit else None
        nearest = None if best else max(options, key=lambda one: (one.fit, one.max_pixels == self.pixels))
        return Advice(smallest, needed, longest, self._at(limit, self.pixels), fewer, more, nearest)

    def _at(self, limit: int, pixels: int) -> Choice:
        lengths, room = self._by_pixels[pixels], limit - self._reserved
        fitting, tokens = lengths.longest.up_to(room), float(lengths.tokens(room))
        if self._swaps and (kept := fitting if lengths.droppable else lengths.longest.total()):
            tokens *= self._rows / kept
        return Choice(limit, pixels, fitting / lengths.longest.total(), round(tokens * self._share))


def _values_fitted(usage: Usage, context: Context, values: range, room: int) -> int:
    """Under how many of these pixel limits, from the lowest, the row fits."""

    def is_over(pixels: int) -> bool:
        for (length, *_), images in zip(usage.branches, usage.images, strict=True):
            gain = gain_under(pixels, images, context)
            if gain is None or length + gain > room:
                return True
        return False

    return bisect_left(values, True, key=is_over) if is_over(values[-1]) else len(values)


def _distinct(by_pixels: dict[int, _Lengths], present: int) -> dict[int, _Lengths]:
    """Sort the pixel limits from the highest, and leave out those that only repeat the lengths of a lower one."""
    distinct, below = {}, by_pixels[present].longest
    for pixels in sorted(by_pixels):
        lengths = by_pixels[pixels].longest
        if pixels == present or lengths != below:
            distinct[pixels] = by_pixels[pixels]
        below = lengths if pixels > present else below
    return dict(reversed(distinct.items()))
