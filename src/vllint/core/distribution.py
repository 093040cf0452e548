"""Histograms and percentiles of whole numbers, such as row lengths."""

import math
from collections import Counter
from typing import NamedTuple


class Bin(NamedTuple):
    """One bar of a histogram."""

    start: int
    stop: int  # not included
    rows: int


class Distribution(Counter[int]):
    """How many rows have each value."""

    def sum(self) -> int:
        return sum(value * rows for value, rows in self.items())

    def up_to(self, limit: int) -> int:
        return sum(rows for value, rows in self.items() if value <= limit)

    def percentile(self, share: float) -> int:
        """The least value that `share` of the rows do not exceed."""
        needed = math.ceil(share * self.total() - 1e-9)
        for value in sorted(self):
            needed -= self[value]
            if needed <= 0:
                return value
        return 0

    def bins(self, most: int, reach: int = 0) -> list[Bin]:
        """At most `most` bins of one round width. If a few rows lie far past `reach`, one last bin holds them."""
        if not self:
            return []
        low, high, bulk = min(self), max(self), max(self.percentile(0.99), reach)
        top = bulk if high - low > 3 * (bulk - low + 1) else high
        widths = (step * 10**power for power in range(30) for step in (1, 2, 5))
        width = next((width for width in widths if top // width - low // width < most - (top < high)), high + 1)
        first, last = low // width, top // width
        counts = Counter[int]()
        for value, rows in self.items():
            counts[min(value // width, last + 1)] += rows
        bins = [Bin(index * width, (index + 1) * width, counts[index]) for index in range(first, last + 1)]
        if outliers := counts[last + 1]:
            bins.append(Bin((last + 1) * width, high + 1, outliers))
        return bins
