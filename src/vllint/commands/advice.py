"""What an epoch would hold under other limits, and which of them to choose."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from vllint.commands.usage import Usage, higher_pixel_limits, pixel_limits
from vllint.distribution import Distribution
from vllint.runner import Run

TARGET = 0.99
_STEP = 64  # of a limit that is advised


class Choice(NamedTuple):
    max_length: int
    max_pixels: int
    fit: float  # the share of the epoch's rows
    tokens: int


class Advice(NamedTuple):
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
    """Under one pixel limit. Each counts a row as often as it is drawn."""

    longest: Distribution = field(default_factory=Distribution)  # of each row's branches
    cut: Distribution = field(default_factory=Distribution)
    spared: Distribution = field(default_factory=Distribution)  # placeholders that no limit cuts
    droppable: Distribution = field(default_factory=Distribution)  # tokens, by the longest branch of their row
    whole: int = 0

    def tokens(self, limit: int) -> int:
        cut = sum(min(length, limit) * rows for length, rows in self.cut.items())
        spared = sum((pads - limit) * rows for pads, rows in self.spared.items() if pads > limit)
        return cut + spared + self.droppable.up_to(limit) + self.whole


class Limits:
    def __init__(self, run: Run, rows: Iterable[tuple[Usage, int]], share: float, swaps: bool) -> None:
        """Each row comes with how often it is drawn. `swaps`: another row takes the place of one that is dropped."""
        context = run.files[0].context
        self.max_length, self._reserved = context.max_length, context.trainer.reserved_tokens
        self._share, self._swaps, self._rows = share, swaps, 0
        limits = {tuple(pixel_limits(one.context) + higher_pixel_limits(one.context)) for one in run.one_of_each_job}
        self.pixels = pixel_limits(context)[0]
        # Datasets with settings of their own have other pixel limits to try, so only the present one is shown.
        by_pixels = {pixels: _Lengths() for pixels in (limits.pop() if len(limits) == 1 else [self.pixels])}
        for usage, times in rows:
            self._rows += times
            if times and usage.branches:
                _add(usage, times, list(by_pixels.values()))
        self._by_pixels = _distinct(by_pixels, self.pixels)

    def choices(self, limits: Iterable[int]) -> list[Choice]:
        """Under each pixel limit that changes anything, from the highest."""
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
        fewer = best if best and best.max_pixels < self.pixels else None
        more = best if best and best.max_pixels > self.pixels and needed <= limit else None
        nearest = None if best else max(options, key=lambda one: (one.fit, one.max_pixels == self.pixels))
        return Advice(smallest, needed, longest, self._at(limit, self.pixels), fewer, more, nearest)

    def _at(self, limit: int, pixels: int) -> Choice:
        lengths, room = self._by_pixels[pixels], limit - self._reserved
        fitting, tokens = lengths.longest.up_to(room), float(lengths.tokens(room))
        if self._swaps and (kept := fitting if lengths.droppable else lengths.longest.total()):
            tokens *= self._rows / kept
        return Choice(limit, pixels, fitting / lengths.longest.total(), round(tokens * self._share))


def _add(usage: Usage, times: int, by_pixels: list[_Lengths]) -> None:
    for place, lengths in enumerate(by_pixels, -1):
        longest = total = 0
        for length, pads, gains in usage.branches:
            gain = gains[place] if place >= 0 else 0
            longest, total = max(longest, length + gain), total + length + gain
            if usage.way in ("cuts", "cuts text"):
                lengths.cut[length + gain] += times
            if usage.way == "cuts text":
                lengths.spared[pads + gain] += times
        lengths.longest[longest] += times
        if usage.way == "drops":
            lengths.droppable[longest] += total * times
        elif usage.way == "keeps":
            lengths.whole += total * times


def _distinct(by_pixels: dict[int, _Lengths], present: int) -> dict[int, _Lengths]:
    """From the highest. Of higher limits that give the same rows, only the least is of use."""
    found, below = {}, by_pixels[present].longest
    for pixels in sorted(by_pixels):
        lengths = by_pixels[pixels].longest
        if pixels == present or lengths != below:
            found[pixels] = by_pixels[pixels]
        below = lengths if pixels > present else below
    return dict(reversed(found.items()))
