"""Correct what a row says of its media files."""

from vllint.dialects.sample import value_at, with_value
from vllint.measure.measurement import AnyRow
from vllint.repairs.base import DeclinedError, Edit
from vllint.rules.media.declared_size import wrong_sizes
from vllint.wording import quoted


def repair_paths(row: AnyRow) -> Edit:
    changed, notes = row.sample.row, []
    for item in row.items:
        if item.ref is None or item.fault is None or item.fault.cause != "missing":
            continue
        if len(item.fault.found_as) > 1:
            raise DeclinedError(f"more than one file fits {item.name}")
        if not item.fault.found_as:
            raise DeclinedError("")
        path = item.fault.found_as[0]
        scheme = "file://" if str(item.ref.value).startswith("file://") else ""
        changed = with_value(changed, item.ref.at, scheme + path)
        notes.append(f"{item.name}: {quoted(path)}")
    return Edit(changed, ", ".join(notes))


def repair_sizes(row: AnyRow) -> Edit:
    changed, notes = row.sample.row, []
    for item, width_at, height_at, _ in wrong_sizes(row):
        assert item.info is not None
        for at, side in ((width_at, item.info.width), (height_at, item.info.height)):
            changed = with_value(changed, at, type(value_at(changed, at))(side))
        notes.append(f"{item.name}: size {item.info.width}x{item.info.height}")
    return Edit(changed, ", ".join(notes))
