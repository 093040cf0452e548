"""Ways to store a conversation that few loaders take. A view shows them as ordinary rows, and notes which it was."""

import re
from typing import Any, Literal, get_args

from vllint.data.dialects.sample import ChatSample, Row
from vllint.data.dialects.turns import PAIR_KEYS

Form = Literal["pairs", "struct", "bare", "pack"]
FORMS: tuple[Form, ...] = get_args(Form)
WAS_STRUCT, WAS_BARE = "\0\0struct", "\0\0bare"  # keys of a view; the first is followed by the column's name
_STEP = re.compile(r"\[\d+\]|\.[^.\[]+")
_CONTENT = ("content", "value")


def form_of(sample: ChatSample) -> tuple[Form, str] | None:
    """The unusual form in which the row was stored, with the column that is in that form. None for an ordinary row."""
    if WAS_BARE in sample.row:
        return "bare", ""
    places = [turn.at for branch in filter(None, (sample, sample.rejected)) for turn in branch.turns]
    if struct := next((at for at in places if f"{WAS_STRUCT}{at[0]}" in sample.row), None):
        return "struct", str(struct[0])
    pair = next((at for at in places if len(at) == 3 and at[2] in PAIR_KEYS), None)
    return ("pairs", str(pair[0])) if pair else None


def as_list(struct: Row) -> list[Row] | None:
    """Turn {"role": [...], ...}, a `datasets.Sequence`, into a list. None unless its lists are of one length."""
    length = -1
    for column in struct.values():
        if column is not None:
            if type(column) is not list or length not in (-1, len(column)):
                return None
            length = len(column)
    # Plain loops: three times as quick as a zip for each object.
    objects: list[Row] = [{} for _ in range(length)]
    for key, column in struct.items():
        for index, value in enumerate(column or ()):
            is_nested = type(value) is dict and key in _CONTENT  # typed parts, stored in the same way
            objects[index][key] = (as_list(value) or value) if is_nested else value
    return objects if length >= 0 else None


def as_struct(struct: Row, old: list[Row], new: list[Row]) -> Row:
    """`struct` with the changes that turned its list `old` into `new`. It shares every value that stays."""
    changed = dict(struct)
    for key in dict.fromkeys(key for one in (*old, *new) for key in one):
        if len(old) != len(new) or struct.get(key) is None:
            changed[key] = [one.get(key) for one in new]
        elif any(before[key] is not after.get(key) for before, after in zip(old, new, strict=True)):
            places = zip(struct[key], old, new, strict=True)
            changed[key] = [_stored(value, before[key], after.get(key)) for value, before, after in places]
    return changed


def _stored(value: Any, old: Any, new: Any) -> Any:
    if new is old:
        return value
    return as_struct(value, old, new) if isinstance(value, dict) and isinstance(old, list) else new


def stored_path(value: Any, path: str) -> str:
    """Translate a path in the list into one in the struct: [1].content is .content[1], and a whole turn is its role."""
    steps, stored = _STEP.findall(path), ""
    while steps:
        step = steps.pop(0)
        if step[0] == "[" and isinstance(value, dict):
            named = (key for key in ("role", "from", "type", *value) if value.get(key) is not None)
            key = steps.pop(0)[1:] if steps else next(named)
            value, stored = value.get(key), f"{stored}.{key}"
        stored += step
        if step[0] == "[":
            value = value[int(step[1:-1])] if isinstance(value, list) and int(step[1:-1]) < len(value) else None
        else:
            value = value.get(step[1:]) if isinstance(value, dict) else None
    return stored
