"""The media that a row lists in its own columns."""

from collections.abc import Iterable
from typing import Any

from vllint.data.dialects.sample import KeyPath, MediaRef, NotASampleError, Row, Slot, dotted
from vllint.media.kinds import MODALITIES
from vllint.media.kinds.base import Kind

MEDIA_KEYS = {kind: modality.columns for kind, modality in MODALITIES.items()}
MEDIA_COLUMNS = frozenset(key for keys in MEDIA_KEYS.values() for key in keys)
NESTED_KEYS = ("bytes", "path", "url", *MODALITIES, "image_url", "data")
_DEEPEST = 10


def listed_media(row: Row, kind: Kind, keys: tuple[str, ...] = ()) -> list[MediaRef] | None:
    """The items of one kind in the first of its columns that has any. None if the row has no such column."""
    refs: list[MediaRef] | None = None
    for key in keys or MEDIA_KEYS[kind]:
        value = row.get(key)
        # A table with no nulls holds "" for a row without media.
        if value is None or (type(value) is str and not value) or is_all_null(value):
            continue
        if isinstance(value, int | float) and MODALITIES[kind].is_optional:
            continue
        if not isinstance(value, list) or (value and type(value[0]) is float):
            return [media_ref(kind, value, (key,))]
        if value:
            return [media_ref(kind, item, (key, index)) for index, item in enumerate(value)]
        refs = []
    return refs


def listed_slots(row: Row, kinds: Iterable[Kind]) -> list[Slot]:
    """A filled slot for each listed item, for a question that has no markers."""
    return [Slot(kind, ref.at, None, ref) for kind in kinds for ref in listed_media(row, kind) or ()]


def is_all_null(value: Any) -> bool:
    """Whether it is an object with only nulls, which is how Arrow stores a missing one."""
    return isinstance(value, dict) and all(inner is None for inner in value.values())


def media_ref(kind: Kind, value: Any, at: KeyPath) -> MediaRef:
    if type(value) is str:
        return MediaRef(kind, value, at)
    if isinstance(value, dict):
        if value.get("array") is not None and MODALITIES[kind].read_object(value):
            return MediaRef(kind, value, at)
        for key in NESTED_KEYS:
            if value.get(key) is not None and len(at) < _DEEPEST:
                return media_ref(kind, value[key], (*at, key))
    elif isinstance(value, list):
        if frame_kind := MODALITIES[kind].frames:
            frames = [media_ref(frame_kind, frame, (*at, index)).value for index, frame in enumerate(value)]
            return MediaRef(kind, frames, at)
        if value and type(value[0]) is float and MODALITIES[kind].read_object(value):
            return MediaRef(kind, value, at)
    elif value is not None and not isinstance(value, int | float):
        return MediaRef(kind, value, at)
    raise NotASampleError(f"{dotted(at)} should name one {kind}, but is {describe(value)}", at)


def describe(value: Any) -> str:
    """A value's type in JSON's words."""
    names = {dict: "an object", list: "a list", str: "a string", bool: "true or false", type(None): "null"}
    return names.get(type(value)) or ("a number" if isinstance(value, int | float) else "of an unknown type")
