"""Find a row's boxes and points, each with the images or videos that it may be on."""

from typing import NamedTuple

from vllint.data.dialects.sample import KeyPath
from vllint.measure.row import ChatRow, Context, Item
from vllint.rules.boxes.frames import Size, file_size, is_visual, model_size
from vllint.rules.boxes.notation import Shape, listed_numbers, may_hold_shapes, shapes_in
from vllint.rules.values import as_list

PLACEHOLDER = "<bbox>"  # where ms-swift writes the next of a row's `objects`
OBJECTS_REMEDY = "Give `objects` in the pixels of the file, or in 0 to 1 with `bbox_type: norm1`."


class Box(NamedTuple):
    """A shape at a key path of a row."""

    shape: Shape
    at: KeyPath
    media: list[Item]
    objects_type: str | None = None  # the `bbox_type` of ms-swift's `objects`, from which it converts the box itself

    def frame(self, item: Item, context: Context) -> Size | None:
        """The size of the frame in which training reads it."""
        if self.objects_type is None:
            return model_size(item, context)
        return (1, 1) if self.objects_type == "norm1" else file_size(item, context)


_last: tuple[list[Item] | None, list[Box]] = None, []


def boxes_of(row: ChatRow) -> list[Box]:
    """The boxes of a row that is no pack. The last row's are kept, since two rules ask in turn."""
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
            items = media_before(row, text.at)
            boxes += [Box(shape, text.at, items) for shape in shapes]
    return boxes + _objects(row) if has_objects(row) else boxes


def media_before(row: ChatRow, at: KeyPath) -> list[Item]:
    """The images and videos up to the end of the turn that holds this key; all of them if there are none."""
    items, sample = list(filter(is_visual, row.items)), row.structure.sample
    if len(items) > 1 and row.structure.is_paired:
        turns = (index for index, turn in enumerate(sample.turns) if any(part.at == at for part in turn.parts))
        if (index := next(turns, None)) is not None:
            pairs = zip(sample.slots, row.items, strict=False)  # media that the trainer sets aside come last
            return [item for (turn, _), item in pairs if turn <= index and is_visual(item)] or items
    return items


def has_objects(row: ChatRow) -> bool:
    """Whether the row has ms-swift's `objects`. Without a placeholder, that column is a detection dataset's."""
    return isinstance(row.value.get("objects"), dict) and PLACEHOLDER in row.text


def _objects(row: ChatRow) -> list[Box]:
    objects, images = row.value["objects"], [item for item in row.items if item.kind == "image"]
    places, boxes = as_list(objects.get("image_id")), []
    for index, listed in enumerate(as_list(objects.get("bbox"))):
        if images and (numbers := listed_numbers(listed)) is not None:
            place = places[index] if index < len(places) else 0
            items = [images[place]] if type(place) is int and -len(images) <= place < len(images) else []
            shape = Shape("point" if len(numbers) == 2 else "box", numbers)
            boxes.append(Box(shape, ("objects", "bbox", index), items, str(objects.get("bbox_type") or "real")))
    return boxes
