"""A row with its boxes and points in the model's frame. Only their digits change."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllint.data.dialects.assembly import REJECTED_KEYS
from vllint.data.dialects.sample import KeyPath, Row, value_at, with_value
from vllint.measure.row import ChatRow, Context, Item
from vllint.media import pixels
from vllint.rules.boxes.frames import Frame, Size, is_seen_turned, is_shown_as_stored, model_size
from vllint.rules.boxes.notation import (
    KEYS,
    Shape,
    has_unmarked_numbers,
    listed_numbers,
    may_hold_shapes,
    repeated_unmarked,
    shapes_in,
)
from vllint.rules.boxes.placed import Box, media_before

_REWARDS = ("solution", "ground_truth", "reward_model", "answer")  # what an RL prompt's output is held against
_OVERSHOOT = 0.03  # of a side: what a labelling tool or rounding leaves past the edge
# For each EXIF orientation, from upright to stored: whether the axes are swapped, and then which of them are reversed.
_TURNS = {
    1: (0, 0, 0),
    2: (0, 1, 0),
    3: (0, 1, 1),
    4: (0, 0, 1),
    5: (1, 0, 0),
    6: (1, 0, 1),
    7: (1, 1, 1),
    8: (1, 1, 0),
}


class UnconvertibleError(Exception):
    def __init__(self, message: str, at: KeyPath) -> None:
        super().__init__(message)
        self.at = at


class Found(NamedTuple):
    boxes: list[Box]
    has_unmarked: bool  # numbers that may be a box, in no known notation


def find(row: ChatRow) -> Found:
    """In all that the model reads or is rewarded for, even where this trainer passes over it."""
    written, boxes, has_unmarked = row.structure.written, [], False
    branches = filter(None, (written, written.rejected))
    columns = {text.at[0] for branch in branches for text in branch.texts if text.at}.union(_REWARDS) - {"tools"}
    for column in (column for column in row.value if column in columns):
        branch = row.other_branch if row.other_branch and column in REJECTED_KEYS else row
        for at, value in _values(row.value[column], (column,)):
            if isinstance(value, str):
                shapes = list(shapes_in(value)) if may_hold_shapes(value) else []
                has_unmarked = has_unmarked or has_unmarked_numbers(value)
            elif sort := KEYS.get(next(key for key in reversed(at) if isinstance(key, str))):
                shapes = [Shape(sort, value)]
            else:
                shapes, has_unmarked = [], has_unmarked or len(value) == 4
            pictures = media_before(branch, at) if shapes else []
            boxes += [Box(shape, at, pictures) for shape in shapes]
    return Found(boxes, has_unmarked)


def texts_with_numbers(row: Row) -> list[Any]:
    """All in a row that could be converted."""
    values = (value for column in row for _, value in _values(row[column], (column,)))
    return [value for value in values if not isinstance(value, str) or may_hold_shapes(value)]


def has_box_column(row: ChatRow) -> bool:
    """One such as `bbox`, which only the user's own code can read."""
    return any(row.value.get(key) is not None for key in KEYS)


def _values(value: Any, at: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """The strings; and the lists of numbers among a call's arguments or in a reward's column."""
    if isinstance(value, str):
        yield at, value
    elif numbers := listed_numbers(value):
        if "tool_calls" in at or at[0] in _REWARDS:
            yield at, numbers
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(inner, (*at, key))


def converted(row: Row, boxes: list[Box], source: Frame, context: Context) -> Row:
    """Raises UnconvertibleError. What does not change is shared with `row`."""
    edits: dict[KeyPath, list[tuple[tuple[int, int], int]]] = {}
    for box in boxes:
        numbers = _in_model_frame(box, source, context)
        if box.shape.spans:
            edits.setdefault(box.at, []).extend(zip(box.shape.spans, numbers, strict=True))
        elif numbers != box.shape.numbers:
            row = with_value(row, box.at, list(numbers))
    for at, changes in edits.items():
        text, pieces, position = value_at(row, at), list[str](), 0
        if shape := repeated_unmarked(text, [box.shape for box in boxes]):
            raise UnconvertibleError(
                f"{shape} stands once more without a key or a tag, where it would stay as it is", at
            )
        for (start, stop), number in changes:
            pieces += text[position:start], str(number)
            position = stop
        if (changed := "".join(pieces) + text[position:]) != text:
            row = with_value(row, at, changed)
    return row


def _in_model_frame(box: Box, source: Frame, context: Context) -> tuple[int, ...]:
    shape = box.shape
    if not shape.is_whole:
        raise UnconvertibleError(f"{shape} has {len(shape.numbers)} numbers", box.at)
    if not box.media:
        raise UnconvertibleError(f"the row has no picture for {shape} to be on", box.at)
    ways = dict.fromkeys(_way(picture, source, context, box.at) for picture in box.media)
    if len(ways) > 1:
        raise UnconvertibleError(f"{shape} may be on any of {len(box.media)} pictures, which differ", box.at)
    (((width, height), target, orientation),) = ways
    axes = [[x / width for x in shape.numbers[::2]], [y / height for y in shape.numbers[1::2]]]
    if not all(-_OVERSHOOT <= share <= 1 + _OVERSHOOT for shares in axes for share in shares):
        size = "" if source.scale else f", {width:g}x{height:g}"
        raise UnconvertibleError(f"{shape} lies outside {source}{size}", box.at)
    if source.name != "unit" and max(shape.numbers) <= 1 and not all(map(float.is_integer, shape.numbers)):
        raise UnconvertibleError(f"{shape} is in 0 to 1, not in {source}", box.at)
    is_swapped, *reversals = _TURNS[orientation]
    sides = [(shape.numbers[::2], width), (shape.numbers[1::2], height)]
    results = []
    for (values, side), is_reversed, new in zip(sides[::-1] if is_swapped else sides, reversals, target, strict=True):
        scaled = [round((side - value if is_reversed else value) * new / side) for value in values]
        results.append(scaled[::-1] if is_reversed and shape.sort == "box" else scaled)  # its near corner stays first
    return tuple(number for point in zip(*results, strict=True) for number in point)


def _way(picture: Item, source: Frame, context: Context, at: KeyPath) -> tuple[Size, Size, int]:
    """The two frames' sizes, and the EXIF orientation between them. Boxes are drawn on the upright picture."""
    info, target = picture.info, model_size(picture, context)
    if info is None and source.scale and target and not is_shown_as_stored(picture, context):
        return source.size(1, 1), target, 1
    if info is None or target is None:
        why = picture.failure.reason if picture.failure else "has no known size"
        is_skipped = picture.failure and picture.failure.cause == "skipped"
        raise UnconvertibleError(
            f"{picture.label} was not opened: {why}" if is_skipped else f"{picture.label} {why}", at
        )
    if not is_seen_turned(picture, context):
        return source.size(info.width, info.height), target, 1
    if picture.kind != "image" or picture.ref is None:
        raise UnconvertibleError(f"the trainer shows {picture.label} to the model turned", at)
    try:
        return (
            source.size(info.width, info.height),
            target,
            pixels.orientation_of(context.media.read(picture.ref.value)),
        )
    except pixels.UndecodableError as error:
        raise UnconvertibleError(f"{picture.label} can't be decoded", at) from error
