"""Which frame a dataset's boxes are in. In the right one they stay within their pictures, and use all parts of them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vllint.measure.row import Context
from vllint.rules.boxes.frames import PIXELS, RESIZED, THOUSAND, Frame, Size, is_seen_turned
from vllint.rules.boxes.placed import Box

LEAST_BOXES, LEAST_ROWS = 20, 10
_MOST_BOXES, _MOST_OF_A_ROW = 4096, 16
_SLACK = 1.005  # for what rounding adds
_NEARLY_ALL, _ALL, _TOO_FEW = 0.95, 0.99, 0.8  # shares of the boxes that lie within a frame
_BEYOND_CHANCE = math.log(1e6)
_SHUFFLES = 5
# What Qwen's own examples and the trainers' recipes set. So many guesses count only on the strongest evidence.
_USUAL_LIMITS = (*(tokens * 28 * 28 for tokens in (2048, 1280, 1024, 768, 512, 256)), 768**2, 512**2)

# A box's corners; its picture's width and height; those of the frame in which training reads it.
Seen = tuple[tuple[float, float, float, float], tuple[int, int], Size]


def seen(boxes: list[Box], context: Context) -> list[Seen]:
    """Those that are evidence: sound in their form, and on a picture of a known size."""
    found: list[Seen] = []
    for box in boxes[:_MOST_OF_A_ROW]:
        numbers, sizes = box.shape.numbers, {item.info and item.info[:2] for item in box.media}
        if len(sizes) != 1 or not box.shape.is_whole or min(numbers) < 0 or not 0 < max(numbers) < math.inf:
            continue
        picture, xs, ys = box.media[0], numbers[::2], numbers[1::2]
        if (size := sizes.pop()) and (frame := box.frame(picture, context)) and not is_seen_turned(picture, context):
            found.append(((min(xs), min(ys), max(xs), max(ys)), size, frame))
    return found


class Evidence:
    """Distinct boxes, since a prompt's example may stand in every row. Of many, an even sample is kept."""

    def __init__(self) -> None:
        self.rows, self._mask = 0, 0
        self._boxes: dict[tuple[float, ...], Seen] = {}

    def add(self, row: Iterable[Seen]) -> None:
        self.rows += 1
        for one in row:
            if not hash(one[0]) & self._mask:
                self._boxes.setdefault(one[0], one)
        while len(self._boxes) > _MOST_BOXES:
            self._mask = 2 * self._mask + 1
            self._boxes = {key: one for key, one in self._boxes.items() if not hash(key) & self._mask}

    def join(self, other: "Evidence") -> None:
        self.add(other._boxes.values())
        self.rows += other.rows - 1

    @property
    def boxes(self) -> list[Seen]:
        """In no order that the data could have."""
        return [self._boxes[key] for key in sorted(self._boxes, key=hash)]

    @property
    def is_enough(self) -> bool:
        return self.rows >= LEAST_ROWS and len(self._boxes) >= LEAST_BOXES


class Fit:
    """Of some boxes, to one frame. None stands for that in which training reads them."""

    def __init__(self, boxes: Sequence[Seen], frame: Frame | None) -> None:
        self.frame, self.sizes = frame, [frame.size(*picture) if frame else own for _, picture, own in boxes]
        pairs = [(box, size) for (box, _, _), size in zip(boxes, self.sizes, strict=True)]
        self.ends = [(box[2] / width, box[3] / height) for box, (width, height) in pairs]
        self.count, self.within = len(boxes), sum(max(end) <= _SLACK for end in self.ends)
        self.share = self.within / self.count
        axes = [sorted(end[axis] for end in self.ends) for axis in (0, 1)]
        self.reach = [ends[int(_NEARLY_ALL * (len(ends) - 1))] for ends in axes]
        self.furthest = min(ends[-1] for ends in axes)
        centres = (_mean((box[axis] + box[axis + 2]) / 2 / size[axis] for box, size in pairs) for axis in (0, 1))
        self.off_centre = sum(abs(centre - 0.5) for centre in centres)
        self.log_area = _mean(math.log(width * height) for width, height in self.sizes)


def _mean(values: Iterable[float]) -> float:
    """Importing `statistics` would slow every start."""
    listed = list(values)
    return sum(listed) / len(listed)


class Judgement(NamedTuple):
    better: Fit
    assumed: Fit
    is_certain: bool


def wrong_frame(evidence: Evidence, context: Context) -> Judgement | None:
    """Another frame that the boxes fit better than the one in which training reads them."""
    if not evidence.is_enough:
        return None
    boxes = evidence.boxes
    assumed, limits = Fit(boxes, None), dict.fromkeys(filter(None, (context.settings.max_pixels, *_USUAL_LIMITS)))
    found = [one for frame in (PIXELS, THOUSAND, RESIZED) if (one := compared(assumed, Fit(boxes, frame)))]
    for guess in () if found else (Fit(boxes, RESIZED._replace(max_pixels=limit)) for limit in limits):
        if guess.share >= _ALL and min(guess.reach) >= 2 / 3 and _follows_sizes(assumed, guess):
            found.append(Judgement(guess, assumed, True))
    # The smallest frame that holds them explains them best, and a box outside it weighs as in a share of 1 in 50.
    return min(
        found, key=lambda one: one.better.log_area + 4 * (1 - one.better.share) + _cost(one.better), default=None
    )


def _cost(fit: Fit) -> float:
    """A resize within the limits changes a picture by a few pixels, and is then no better a guess than the file."""
    return 0.05 * (fit.frame == RESIZED)


def compared(assumed: Fit, other: Fit) -> Judgement | None:
    if other.share < _NEARLY_ALL:
        return None
    reach, smaller = min(other.reach), math.exp(assumed.log_area - other.log_area)
    if (assumed.share <= _TOO_FEW and reach >= 2 / 3) or (reach >= 1 / 2 and _follows_sizes(assumed, other)):
        return Judgement(other, assumed, True)
    # With pictures of one size, the boxes could also be right, and all in the top left of their pictures.
    if other.share < _ALL or reach < 2 / 3:
        return None
    if smaller >= 1.15 and other.furthest >= 0.99 and other.share == 1:
        return Judgement(other, assumed, True)
    is_much_smaller = smaller >= 2 or (smaller >= 1.4 and other.furthest >= 0.95)
    return Judgement(other, assumed, False) if is_much_smaller and other.off_centre < assumed.off_centre else None


def _follows_sizes(assumed: Fit, other: Fit) -> bool:
    """If the assumed frame is right, boxes fit the other no worse when they are dealt out to the wrong pictures."""
    rooms = [(new[0] / old[0], new[1] / old[1]) for new, old in zip(other.sizes, assumed.sizes, strict=True)]
    shifts = [len(rooms) * step // (_SHUFFLES + 1) for step in range(1, _SHUFFLES + 1)]
    pairs = (pair for shift in shifts for pair in zip(assumed.ends, rooms[shift:] + rooms[:shift], strict=True))
    by_chance = max(_mean(x <= _SLACK * width and y <= _SLACK * height for (x, y), (width, height) in pairs), 0.01)
    if other.share <= by_chance:
        return False
    terms = ((other.share, by_chance), (1 - other.share, 1 - by_chance))
    return other.count * sum(share * math.log(share / chance) for share, chance in terms if share) >= _BEYOND_CHANCE


def is_converted(evidence: Evidence, source: Frame) -> Judgement | None:
    """Whether boxes that are said to be in `source` are plainly in the model's frame instead."""
    if not (boxes := evidence.boxes):
        return None
    said, target = Fit(boxes, source), Fit(boxes, None)
    outside = said.count - said.within
    if target.share >= _NEARLY_ALL and (said.share <= 0.5 or (said.share <= _TOO_FEW and outside >= 3)):
        return Judgement(target, said, True)
    return compared(said, target) if evidence.is_enough else None
