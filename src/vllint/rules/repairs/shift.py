"""Map each position of a stored row to its place after runs are resized."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any, NamedTuple

from vllint.media.kinds.base import Kind
from vllint.rules.base import DeclinedError


class Resize(NamedTuple):
    """A run of placeholders, with its present size and its right one."""

    start: int
    stop: int
    size: int
    wanted: int
    kind: Kind

    @property
    def delta(self) -> int:
        return self.wanted - self.size


class Shift:
    """The resizes of one row. A padded row keeps its width: its padding gives or takes the difference."""

    def __init__(self, resizes: list[Resize], width: int, content: tuple[int, int]) -> None:
        self.resizes = resizes
        self.width = width
        self.begin, self.end = content
        self._stops = [resize.stop for resize in resizes]
        self._shifts = [0, *accumulate(resize.delta for resize in resizes)]
        self.delta = self._shifts[-1]
        self.left, self.right = self.begin, width - self.end
        self.is_padded = bool(self.left or self.right)
        if self.is_padded:
            if self.delta > max(self.left, self.right):
                raise DeclinedError("the row is padded to a fixed width, and has too little padding to give")
            if self.right and self.right >= self.delta:
                self.right -= self.delta
            else:
                self.left -= self.delta

    def moved(self, position: int) -> int:
        """Where a boundary between tokens goes. Both count from the start of the content."""
        passed = bisect_right(self._stops, position + self.begin)
        if passed < len(self.resizes) and self.resizes[passed].start < position + self.begin:
            raise DeclinedError("an offset points into the run")
        return position + self._shifts[passed]

    def resized(self, values: list[Any], fillers: list[Any]) -> list[Any]:
        """A column after the resizes. `fillers` holds, for each run, the value that added tokens get."""
        result = values[:1] * (self.left - self.begin) + values[max(self.begin - self.left, 0) : self.begin]
        position = self.begin
        for resize, filler in zip(self.resizes, fillers, strict=True):
            result += values[position : resize.start] + [filler] * resize.delta
            position = resize.start + max(-resize.delta, 0)
        result += values[position : self.end + self.right]
        return result + values[-1:] * (self.right - (self.width - self.end))
