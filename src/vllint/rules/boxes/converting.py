"""Convert a row's boxes and points to the model's frame. Only their digits change."""

from collections.abc import Iterator
from typing import Any

from vllint.data.dialects.assembly import REJECTED_KEYS
from vllint.data.dialects.sample import KeyPath, Row, value_at, with_value
from vllint.measure.row import ChatRow, Context, Item
from vllint.media import pixels
from vllint.rules.boxes.frames import Frame, Size, is_seen_turned, is_shown_as_stored, model_size
from vllint.rules.boxes.notation import KEYS, Shape, listed_numbers, may_hold_shapes, shapes_in, unmarked_numbers
from vllint.rules.boxes.placed import Box, media_before
from vllint.rules.values import spliced

_REWARDS = ("solution", "ground_truth", "reward_model", "answer")  # what an RL prompt's output is compared with
_OVERSHOOT = 0.03  # of a side: what a labelling tool or rounding leaves past the edge
# The EXIF orientations that swap the axes from upright to stored, and those that then reverse x, and y.
_SWAPS_AXES, _REVERSES_X, _REVERSES_Y = (5, 6, 7, 8), (2, 3, 7, 8), (3, 4, 6, 7)


class UnconvertibleError(Exception):
    """A box at this key path can't be converted with certainty."""

    def __init__(self, message: str, at: KeyPath) -> None:
        super().__init__(message)
        self.at = at


def find(row: ChatRow) -> tuple[list[Box], bool]:
    """The boxes in all that the model reads or is rewarded for, and whether numbers in no known notation may be one."""
    written, boxes, has_unmarked = row.structure.written, [], False
    branches = filter(None, (written, written.rejected))
    columns = {text.at[0] for branch in branches for text in branch.texts if text.at}.union(_REWARDS) - {"tools"}
    for column in (column for column in row.value if column in columns):
        branch = row.other_branch if row.other_branch and column in REJECTED_KEYS else row
        for at, value in _values(row.value[column], (column,)):
            if isinstance(value, str):
                shapes = list(shapes_in(value)) if may_hold_shapes(value) else []
                has_unmarked = has_unmarked or bool(unmarked_numbers(value))
            elif sort := KEYS.get(next(key for key in reversed(at) if isinstance(key, str))):
                shapes = [Shape(sort, value)]
            else:
                shapes, has_unmarked = [], has_unmarked or len(value) == 4
            items = media_before(branch, at) if shapes else []
            boxes += [Box(shape, at, items) for shape in shapes]
    return boxes, has_unmarked


def texts_with_numbers(row: Row) -> list[Any]:
    """Every text and list of numbers in a row that a conversion could change."""
    values = (value for column in row for _, value in _values(row[column], (column,)))
    return [value for value in values if not isinstance(value, str) or may_hold_shapes(value)]


def has_box_column(row: ChatRow) -> bool:
    """Whether the row has a column such as `bbox`, which only the user's own code can read."""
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
    """A copy of the row with the boxes in the model's frame. Raises UnconvertibleError."""
    edits: dict[KeyPath, list[tuple[tuple[int, int], str]]] = {}
    for box in boxes:
        numbers = _in_model_frame(box, source, context)
        if box.shape.spans:
            edits.setdefault(box.at, []).extend(zip(box.shape.spans, map(str, numbers), strict=True))
        elif numbers != box.shape.numbers:
            row = with_value(row, box.at, list(numbers))
    for at, changes in edits.items():
        text = value_at(row, at)
        unmarked = unmarked_numbers(text)
        if shape := next((box.shape for box in boxes if box.shape.numbers in unmarked), None):
            message = f"{shape} stands once more without a key or a tag, where it would stay as it is"
            raise UnconvertibleError(message, at)
        if (changed := spliced(text, changes)) != text:
            row = with_value(row, at, changed)
    return row


def _in_model_frame(box: Box, source: Frame, context: Context) -> tuple[int, ...]:
    shape = box.shape
    if not shape.is_whole:
        raise UnconvertibleError(f"{shape} has {len(shape.numbers)} numbers", box.at)
    if not box.media:
        raise UnconvertibleError(f"the row has no picture for {shape} to be on", box.at)
    conversions = dict.fromkeys(_conversion(item, source, context, box.at) for item in box.media)
    if len(conversions) > 1:
        raise UnconvertibleError(f"{shape} may be on any of {len(box.media)} pictures, which differ", box.at)
    (((width, height), target, orientation),) = conversions
    axes = [[x / width for x in shape.numbers[::2]], [y / height for y in shape.numbers[1::2]]]
    if not all(-_OVERSHOOT <= share <= 1 + _OVERSHOOT for shares in axes for share in shares):
        size = "" if source.scale else f", {width:g}x{height:g}"
        raise UnconvertibleError(f"{shape} lies outside {source}{size}", box.at)
    if source.name != "unit" and max(shape.numbers) <= 1 and not all(map(float.is_integer, shape.numbers)):
        raise UnconvertibleError(f"{shape} is in 0 to 1, not in {source}", box.at)
    is_swapped, reversals = orientation in _SWAPS_AXES, (orientation in _REVERSES_X, orientation in _REVERSES_Y)
    sides = [(shape.numbers[::2], width), (shape.numbers[1::2], height)]
    results = []
    for (values, side), is_reversed, new in zip(sides[::-1] if is_swapped else sides, reversals, target, strict=True):
        scaled = [round((side - value if is_reversed else value) * new / side) for value in values]
        results.append(scaled[::-1] if is_reversed and shape.sort == "box" else scaled)  # its near corner stays first
    return tuple(number for point in zip(*results, strict=True) for number in point)


def _conversion(item: Item, source: Frame, context: Context, at: KeyPath) -> tuple[Size, Size, int]:
    """The two frames' sizes, and the EXIF orientation between them. Boxes are drawn on the upright image."""
    info, target = item.info, model_size(item, context)
    if info is None and source.scale and target and not is_shown_as_stored(item, context):
        return source.size(1, 1), target, 1
    if info is None or target is None:
        why = item.failure.reason if item.failure else "has no known size"
        if item.failure and item.failure.cause == "skipped":
            why = f"was not opened: {why}"
        raise UnconvertibleError(f"{item.label} {why}", at)
    if not is_seen_turned(item, context):
        return source.size(info.width, info.height), target, 1
    if item.kind != "image" or item.ref is None:
        raise UnconvertibleError(f"the trainer shows {item.label} to the model turned", at)
    try:
        orientation = pixels.orientation_of(context.media.read(item.ref.value))
    except pixels.UndecodableError as error:
        raise UnconvertibleError(f"{item.label} can't be decoded", at) from error
    return source.size(info.width, info.height), target, orientation
