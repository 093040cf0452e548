"""Compare the width and height that a row states with its file's, and correct them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllint.core.findings import DraftFinding
from vllint.data.dialects.sample import KeyPath, dotted, value_at, with_value
from vllint.measure.row import AnyRow, Item
from vllint.media.kinds.base import MediaInfo
from vllint.rules.base import Edit, Example, Repair, Results, Rule, chat_row
from vllint.rules.media import not_opened

_ROW_KEYS = (("width", "height"), ("image_width", "image_height"), ("width_list", "height_list"), ("widths", "heights"))
_WIDTH_KEYS = frozenset(width for width, _ in _ROW_KEYS)


class Declared(NamedTuple):
    """The size that a row states for an item, and where."""

    item: Item
    width_at: KeyPath
    height_at: KeyPath
    size: tuple[Any, Any]


def _wrong_sizes(row: AnyRow) -> Iterator[tuple[Declared, MediaInfo]]:
    for declared in _declarations(row):
        info = declared.item.info
        if info is not None and declared.size != info[:2] and not (info.rotated and declared.size[::-1] == info[:2]):
            yield declared, info


def _declarations(row: AnyRow) -> list[Declared]:
    data, places = row.value, []
    for item in row.items:
        # Beside the path, as in {"path": ..., "width": ..., "height": ...}.
        if item.ref and item.kind != "audio" and len(item.ref.at) > 1 and isinstance(item.ref.at[-1], str):
            places.append((item, (*item.ref.at[:-1], "width"), (*item.ref.at[:-1], "height")))
    if not places and _WIDTH_KEYS.isdisjoint(data):
        return []
    for width, height in _ROW_KEYS:
        items = [item for item in row.items if item.kind == "image"]
        if not items and width == "width":
            items = [item for item in row.items if item.kind == "video"]
        if isinstance(data.get(width), list) and len(data[width]) == len(items):
            places += [(item, (width, index), (height, index)) for index, item in enumerate(items)]
        elif len(items) == 1:
            places.append((items[0], (width,), (height,)))
    declarations = []
    for item, width_at, height_at in places:
        try:
            size = (value_at(data, width_at), value_at(data, height_at))
        except (LookupError, TypeError):
            continue
        if all(type(side) in (int, float) and side == side for side in size):  # NaN marks an empty cell
            declarations.append(Declared(item, width_at, height_at, size))
    return declarations


def check(row: AnyRow) -> Results:
    return _findings(row, declarations) if (declarations := _declarations(row)) else ()


def _findings(row: AnyRow, declarations: list[Declared]) -> Results:
    for declared in declarations:
        yield from not_opened(declared.item, "missing", "unreadable")
    for (item, width_at, _, (width, height)), info in _wrong_sizes(row):
        actual = f"{info.width}x{info.height}"
        message = f"the row says {width}x{height}, but {item.label} is {actual}"
        yield DraftFinding(message, dotted(width_at), actual, f"{width}x{height}")


def repair(row: AnyRow) -> Edit:
    changed, notes = row.value, []
    for (item, width_at, height_at, _), info in _wrong_sizes(row):
        for at, side in ((width_at, info.width), (height_at, info.height)):
            changed = with_value(changed, at, type(value_at(changed, at))(side))
        notes.append(f"{item.name}: size {info.width}x{info.height}")
    return Edit(changed, ", ".join(notes))


RULE = Rule(
    name="declared-size",
    severity="warning",
    summary="The width and height stored in the row differ from the file's",
    doc="""
    Packing and box conversion trust these numbers. They are read from `width` and `height`,
    `image_width` and `image_height`, `width_list` and `height_list`, or from beside the item's path.
    """,
    remedy="Store the file's real size, and check any boxes that were drawn on the other one.",
    repair=Repair(repair, "safe", step=2),
    failing=Example(chat_row(width=640, height=480)),
    passing=Example(chat_row(width=448, height=512)),
    chat=check,
    stored=check,
)
