"""ms-swift's grounding: a row's `objects` fill its <ref-object> and <bbox> tags, in order."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from vllint.core.messages import counted
from vllint.data.dialects.sample import KeyPath, Row
from vllint.data.dialects.view import was_text
from vllint.measure.trainer.conversation import Opened, Reading
from vllint.measure.trainer.prompt import PromptBuilder
from vllint.models.families.base import Prepared
from vllint.trainers.swift.checks import Checks
from vllint.trainers.swift.columns import Columns
from vllint.trainers.swift.options import SwiftOptions
from vllint.trainers.swift.standard import ordered_box
from vllint.trainers.swift.templates import Notation

REF, BOX = "<ref-object>", "<bbox>"
_FORM = 'Write `objects` as {"ref": ["a cat"], "bbox": [[x1, y1, x2, y2]]}, or as null.'
_NOT_NUMBERS = (TypeError, ValueError, OverflowError)


class _RaisesError(Exception):
    """ms-swift would raise. The arguments are why, and the key in `objects`."""


class _ImageSizes(NamedTuple):
    """An image's width and height, before and after resizing."""

    stored: tuple[int, int]
    resized: tuple[int, int]


class Grounding:
    """Checks a row's `objects`, and writes them in the template's notation."""

    def __init__(
        self, prompt: PromptBuilder, options: SwiftOptions, columns: Columns, checks: Checks, notation: Notation
    ) -> None:
        self._prompt, self._columns, self._checks, self._notation = prompt, columns, checks, notation
        self._is_scaled = (options.norm_bbox or notation.norm) == "norm1000"
        self._among_floats = options.has_float_boxes
        self._among_objects = options.has_objects

    def attach(self, reading: Reading) -> None:
        """Find the columns of objects for the two branches, which are the same for all rows of a structure."""
        row = reading.sample.row

        def column(name: str) -> str | None:
            return None if self._columns.value(row, name) is None else self._columns.of(row).stored[name]

        chosen, rejected = column("objects"), column("rejected_objects")
        if rejected is None and column("rejected_response"):  # `rejected_messages` inherit nothing
            rejected = chosen
        reading.fill = partial(self._fill, chosen, rejected)

    def _fill(
        self, chosen: str | None, rejected: str | None, row: Row, reading: Reading, text: str, items: Sequence[Opened],
        is_rejected: bool,
    ) -> None:  # fmt: skip
        objects = self._loaded(row, chosen)
        if objects is not None and chosen and (fault := _refusal(objects, chosen)):
            self._checks.delete(reading, *fault, _FORM)
        if reading.stop:
            return
        column = rejected if is_rejected else chosen
        if column != chosen:
            objects = self._loaded(row, column)
        if column is None or objects is None:
            if "<" in text:
                _note_spare_tags(reading, text, {}, ())
            return
        if column != chosen and _refusal(objects, column):  # the loader does not look at these
            reading.unmodelled = "ms-swift's `rejected_objects` are counted only in their usual form"
            return
        boxes = [list(_plain(box)) for box in _plain(objects["bbox"])]
        if column == chosen:
            boxes = list(map(ordered_box, boxes))
        images = [item for item in items if item.kind == "image"]
        sizes = [size for item in images if (size := self._sizes_of(item))]
        if len(sizes) < len(images):  # the image's own fault is reported, and leaves the row without a length
            return
        try:
            if sizes:
                boxes = self._converted(boxes, objects, sizes)
            refs = self._refs(_plain(objects.get("ref")), text.count(REF))
        except _RaisesError as error:
            message, key = error.args
            reading.crash(message, (column, key), _FORM)
            return
        reading.fillings = {REF: refs, BOX: list(map(self._box, boxes))}
        if not sizes and BOX in text and boxes and (self._among_floats or _has_float_boxes(objects)):
            reading.unmodelled = "without an image, a box is written as `datasets` read it, which other rows decide"
        if any(marker in ref for ref in refs for marker in self._prompt.markers):
            reading.report("control-token", "corrupts", "a `ref` holds a media placeholder", (column, "ref"))
            reading.unmodelled = "a `ref` holds a media placeholder"
        _note_spare_tags(reading, text, reading.fillings, (column,))
        if not reading.sample.prompt_only and rejected is None and not is_rejected:  # else another answer may use them
            _note_spare_objects(reading, text, objects, column)

    def _loaded(self, row: Row, column: str | None) -> Any:
        """Where other rows hold objects, `datasets` takes text for JSON."""
        if column is None:
            return None
        value = "" if row.get(column) is None or was_text(row, column) else row[column]  # None: a CSV's blank cell
        if isinstance(value, str) and self._among_objects:
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return value

    def _sizes_of(self, item: Opened) -> _ImageSizes | None:
        if item.info is None:
            return None
        info = self._prompt.media.as_loaded("image", item.info)
        resized = info if self._is_scaled else self._prompt.media.prepare("image", info, item.options)
        if resized is not info and not isinstance(resized, Prepared):
            return None
        return _ImageSizes(info[:2], resized[:2])

    def _converted(self, boxes: list[list[Any]], objects: Row, sizes: list[_ImageSizes]) -> list[list[Any]]:
        """Convert all boxes to the model's frame, even those that no tag asks for."""
        is_unit, places = objects.get("bbox_type") == "norm1", _plain(objects.get("image_id")) or []
        if not isinstance(places, list):
            raise _RaisesError("ms-swift takes `image_id` only as a list, with one number for each box", "image_id")
        converted = []
        for index, box in enumerate(boxes):
            place = places[index] if index < len(places) else 0
            if is_unit and self._is_scaled:  # then it needs no size
                place = 0
            if not isinstance(place, int) or not -len(sizes) <= place < len(sizes):
                message = f"the `image_id` of box {index} is none of the row's {counted(len(sizes), 'image')}"
                raise _RaisesError(message, "image_id")
            old = (1, 1) if is_unit else sizes[place].stored
            new = (1000, 1000) if self._is_scaled else sizes[place].resized
            try:
                converted.append([round(value / old[at % 2] * new[at % 2]) for at, value in enumerate(box)])
            except _NOT_NUMBERS:
                raise _RaisesError(f"box {index} holds something other than numbers", "bbox") from None
        return converted

    def _refs(self, refs: Any, tags: int) -> list[str]:
        """Write the names that the tags ask for. ms-swift does not look at the rest."""
        if not refs or not tags:
            return []
        if not isinstance(refs, list | str):
            raise _RaisesError("ms-swift takes `ref` only as a list of names", "ref")
        form, asked = self._notation.ref, refs[:tags]
        if form == "{}" and not all(isinstance(ref, str) for ref in asked):
            raise _RaisesError("a `ref` is not text", "ref")
        return [form.format(ref) for ref in asked]

    def _box(self, box: list[Any]) -> str:
        corners = ",".join(f"({x},{y})" for x, y in zip(box[::2], box[1::2], strict=True))
        return self._notation.box.format(corners=corners, numbers=box)


def options_from(rows: list[Row]) -> dict[str, bool]:
    """What a dataset's first rows tell of how `datasets` types the others' objects."""
    objects = [value for row in rows for value in row.values() if isinstance(value, dict) and "bbox" in value]
    facts = {"has_objects": bool(objects), "has_float_boxes": any(map(_has_float_boxes, objects))}
    return {name: True for name, holds in facts.items() if holds}


def _has_float_boxes(objects: Row) -> bool:
    boxes = _plain(objects["bbox"])
    listed = (box for box in map(_plain, boxes) if isinstance(box, list)) if isinstance(boxes, list) else ()
    return any(isinstance(value, float) for box in listed for value in box)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _refusal(objects: Any, column: str) -> tuple[str, KeyPath] | None:
    """Why the loader does not take a row's objects."""
    if not isinstance(objects, dict):
        return f"`{column}` is no object (text and lists are the forms of ms-swift 2)", (column,)
    if not isinstance(boxes := _plain(objects.get("bbox")), list):
        return f"`{column}` has no list `bbox`", (column, "bbox")
    for index, box in enumerate(map(_plain, boxes)):
        if not isinstance(box, list) or len(box) not in (2, 4):
            return f"box {index} is no list of 2 or 4 numbers", (column, "bbox", index)
        try:
            ordered_box(box)
        except TypeError:
            return f"box {index} holds something other than numbers", (column, "bbox", index)
    return None


def _note_spare_tags(reading: Reading, text: str, fillings: Mapping[str, list[str]], at: KeyPath) -> None:
    for tag in (REF, BOX):
        spare = text.count(tag) - len(fillings.get(tag, ()))
        if spare > 0 and (at or f"</{tag[1:]}" not in text):  # with a closing tag, it is the text's own markup
            message = f"the row has {counted(spare, f'{tag} tag')} too many, which ms-swift trains on as text"
            remedy = "Give each tag its entry in `objects`, or take the tag out."
            reading.report("marker-count", "trains", message, at, remedy)


def _note_spare_objects(reading: Reading, text: str, objects: Row, column: str) -> None:
    for tag, key in ((REF, "ref"), (BOX, "bbox")):
        listed, tags = _plain(objects.get(key)), text.count(tag)
        if tags and isinstance(listed, str):
            message = f"`{key}` is text and no list, so each {tag} gets one letter of it"
            reading.report("unread-data", "trains", message, (column, key), _FORM)
        elif tags and isinstance(listed, list) and tags < len(listed):  # with no tag, the column is only metadata
            message = f"`{key}` lists {len(listed)} for {counted(tags, f'{tag} tag')}, and ms-swift leaves the rest out"
            reading.report("unread-data", "trains", message, (column, key), f"Write one {tag} for each.")
