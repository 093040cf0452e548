"""A run's profiles, added up. Counts by value keep percentiles exact in little memory."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from vllint.distribution import Distribution
from vllint.pipeline.profile import Profile, pixel_limits
from vllint.pipeline.run import Run

TARGET = 0.99
_LONGEST = 5
_ROUND_LIMITS = sorted(size * 2**power for power in range(7, 40) for size in (2, 3))


class LongRow(NamedTuple):
    length: int
    visual_tokens: int
    path: str
    row: int
    line: int | None


class Candidate(NamedTuple):
    """Shares of the measured rows. What the three leave over is undecided, for want of a vocabulary."""

    max_length: int
    max_pixels: int
    fit: float
    lose_text: float
    lose_media: float


@dataclass
class _Cuts:
    """Where rows end, and where their media end, under one pixel limit."""

    longest: Distribution = field(default_factory=Distribution)
    media_end: Distribution = field(default_factory=Distribution)
    # A row surely loses text alone from the limit at which its media surely fit, up to its least length.
    text_from: Distribution = field(default_factory=Distribution)
    text_until: Distribution = field(default_factory=Distribution)

    def add(self, profile: Profile, saved: int) -> None:
        (least, most), (media_least, media_most) = profile.length, profile.media_end
        self.longest[most - saved] += 1
        self.media_end[media_least - saved] += 1
        if media_most < least:
            self.text_from[media_most - saved] += 1
            self.text_until[least - saved] += 1

    def at(self, limit: int, pixels: int) -> Candidate:
        rows = self.longest.total()
        text = self.text_from.up_to(limit) - self.text_until.up_to(limit)
        return Candidate(
            limit, pixels, self.longest.up_to(limit) / rows, text / rows, 1 - self.media_end.up_to(limit) / rows
        )


class Statistics:
    def __init__(self, run: Run) -> None:
        context = run.files[0].context
        self.model, self.max_length = context.model.name, context.max_length
        self.rows = sum(file.tally.rows for file in run.files)
        self.modalities: Counter[str] = Counter()
        self.unmeasured: Counter[str] = Counter()
        self.exact = True
        self.text, self.visual = Distribution(), Distribution()
        self._longest: list[tuple[int, int, LongRow]] = []
        limits = pixel_limits(context)
        # Datasets with settings of their own have other pixel limits to try, so only the present one is shown.
        is_uniform = all(pixel_limits(file.context) == limits for file in run.files)
        self._cuts = {pixels: _Cuts() for pixels in (limits if is_uniform else limits[:1])}
        for order, (path, row, line, entry) in enumerate(run.table()):
            if entry is None or row is None:
                self.unmeasured["the row is not a sample"] += row is not None
            else:
                self._add(Profile(*entry), order, path, row, line)

    @property
    def lengths(self) -> Distribution:
        return next(iter(self._cuts.values())).longest

    @property
    def longest(self) -> list[LongRow]:
        return [row for _, _, row in sorted(self._longest, reverse=True)]

    def candidates(self) -> list[Candidate]:
        """Round limits from the median row to the longest, under each pixel limit that changes anything."""
        if not self.lengths:
            return []
        first, last = (_round_up(self.lengths.percentile(share)) for share in (0.5, 1))
        limits = [limit for limit in _ROUND_LIMITS if first // 2 <= limit <= last]
        while len(limits) > 6:
            limits = limits[::-2][::-1]
        limits = sorted({*limits, _round_up(self.lengths.percentile(TARGET)), self.max_length or last})
        return [cuts.at(limit, pixels) for pixels, cuts in self._distinct_cuts() for limit in limits]

    def recommendation(self) -> Candidate | None:
        """With a limit given, the most pixels that fit it; or else the least round limit at the present pixels."""
        if not self.lengths:
            return None
        options = self._distinct_cuts()
        within = (cuts.at(self.max_length, pixels) for pixels, cuts in options) if self.max_length else ()
        pixels, cuts = options[0]
        raised = cuts.at(_round_up(self.lengths.percentile(TARGET)), pixels)
        return next((option for option in within if option.fit >= TARGET), raised)

    def _distinct_cuts(self) -> list[tuple[int, _Cuts]]:
        options = list(self._cuts.items())
        return options[:1] + [(pixels, cuts) for pixels, cuts in options[1:] if cuts.longest != self.lengths]

    def _add(self, profile: Profile, order: int, path: str, row: int, line: int | None) -> None:
        self.modalities[profile.modality] += 1
        if profile.obstacle is not None:
            self.unmeasured[profile.obstacle] += 1
            return
        least, most = profile.length
        self.exact &= least == most
        self.visual[profile.visual] += 1
        self.text[max(most - profile.visual, 0)] += 1
        savings = (0, *profile.savings, *[0] * len(self._cuts))
        for cuts, saved in zip(self._cuts.values(), savings, strict=False):
            cuts.add(profile, saved)
        push = heapq.heappush if len(self._longest) < _LONGEST else heapq.heappushpop
        push(self._longest, (most, -order, LongRow(most, profile.visual, path, row, line)))


def _round_up(length: int) -> int:
    return next((limit for limit in _ROUND_LIMITS if limit >= length), length)
