"""A row's boxes and points, each with the pictures that it may be on."""

from typing import Any, NamedTuple

from vllint.data.dialects.sample import KeyPath
from vllint.measure.row import ChatRow, Context, Item
from vllint.rules.boxes.frames import Size, file_size, is_visual, model_size
from vllint.rules.boxes.notation import Shape, listed_numbers, may_hold_shapes, shapes_in

PLACEHOLDER = "<bbox>"  # where ms-swift writes the next of a row's `objects`


class Box(NamedTuple):
    shape: Shape
    at: KeyPath
    media: list[Item]
    objects_type: str | None = None  # the `bbox_type` of ms-swift's `objects`, from which it converts the box itself

    def frame(self, picture: Item, context: Context) -> Size | None:
        """In which training reads it."""
        if self.objects_type is None:
            return model_size(picture, context)
        return (1, 1) if self.objects_type == "norm1" else file_size(picture, context)


_last: tuple[list[Item] | None, list[Box]] = None, []


def boxes_of(row: ChatRow) -> list[Box]:
    """Not for a whole pack. Two rules ask for each row in turn, so the last row's are kept."""
    global _last
    if (last := _last)[0] is row.items:
        return last[1]
    boxes = _boxes(row) if row.items and may_hold_shapes(row.text) else []
    _last = row.items, boxes
    return boxes


def _boxes(row: ChatRow) -> list[Box]:
    if not any(map(is_visual, row.items)):
        return []
    boxes = []
    for text in row.texts:
        if may_hold_shapes(text.text) and (shapes := list(shapes_in(text.text))):
            pictures = media_before(row, text.at)
            boxes += [Box(shape, text.at, pictures) for shape in shapes]
    return boxes + _objects(row) if has_objects(row) else boxes


def media_before(row: ChatRow, at: KeyPath) -> list[Item]:
    """Those up to the end of the turn that holds this key. All of them, if there are none so far."""
    pictures, sample = list(filter(is_visual, row.items)), row.structure.sample
    if len(pictures) > 1 and row.structure.is_paired:
        turns = (index for index, turn in enumerate(sample.turns) if any(part.at == at for part in turn.parts))
        if (index := next(turns, None)) is not None:
            pairs = zip(sample.slots, row.items, strict=False)  # media that the trainer sets aside come last
            return [item for (turn, _), item in pairs if turn <= index and is_visual(item)] or pictures
    return pictures


def has_objects(row: ChatRow) -> bool:
    """Without the placeholder, a column of that name is a detection dataset's own."""
    return isinstance(row.value.get("objects"), dict) and PLACEHOLDER in row.text


def _objects(row: ChatRow) -> list[Box]:
    objects, images = row.value["objects"], [item for item in row.items if item.kind == "image"]
    places, boxes = _as_list(objects.get("image_id")), []
    for index, listed in enumerate(_as_list(objects.get("bbox")) if images else ()):
        if (numbers := listed_numbers(listed)) is not None:
            place = places[index] if index < len(places) else 0
            pictures = [images[place]] if type(place) is int and -len(images) <= place < len(images) else []
            shape = Shape("point" if len(numbers) == 2 else "box", numbers)
            boxes.append(Box(shape, ("objects", "bbox", index), pictures, str(objects.get("bbox_type") or "real")))
    return boxes


def _as_list(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list) else []
