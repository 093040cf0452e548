"""A row with its wording and its media taken out. Rows that are then equal have the same structure.

Of a text, the TAGs (<image>, <think>) and the white space at its edges and round them stay: that is its outline. Each
stretch between is a hole, written as one character in private use that gives its place in the list of values.
"""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal

from vllint.dialects.assembly import REJECTED_KEYS
from vllint.dialects.media_refs import MEDIA_COLUMNS, NESTED_KEYS
from vllint.dialects.paths import local_path
from vllint.dialects.sample import FIRST_HOLE, HOLE, TAG, ChatSample, Row, Unread, value_at
from vllint.dialects.stored import TEXT_KEYS, rendered_key
from vllint.dialects.turns import PAIR_KEYS, PAIRS_KEY, TURN_KEYS
from vllint.modalities import KINDS

# What a key holds: wording, media, or something that stays, such as a role. Of any other key only the type stays.
KeyUse = Literal["text", "media", "kept"]

_COPY = dict.copy  # raises TypeError for anything else
_MOST_OBJECTS = 4096
_HOLES = [chr(FIRST_HOLE + index) for index in range(1024)]
_TOO_ODD = re.compile(r"<(?:\|im_|\|endoftext|[^<>\s]*+\Z)")  # a turn's edge, or a tag that the next part could close
_OTHER = "\U0010fffd"  # stands for a value that no dialect reads, before the name of its type
_TYPES = {kind.__name__: kind for kind in (str, bytes, int, float, list, dict)}
_OTHERS = {kind: _OTHER + name for name, kind in _TYPES.items()} | {bool: True}


class Hollower:
    def __init__(self, own_keys: Mapping[str, KeyUse]) -> None:
        """`own_keys` are those that a trainer reads, beyond what the dialects do."""
        uses = {**_USES, **own_keys}
        self._kept, self._texts, self._media = (
            frozenset(key for key in uses if uses[key] == use) for use in ("kept", "text", "media")
        )

    def __call__(self, row: Row, values: list[Any]) -> Row:
        """What is taken out goes to `values`. Raises IndexError or ValueError for a row that is too odd for it."""
        if not _MAYBE_RENDERED.isdisjoint(row) and rendered_key(row):
            raise ValueError
        # One loop over copies of all the row's objects: a call for each would cost a third more.
        kept, texts, objects = self._kept, self._texts, [row.copy()]
        for hollow in islice(objects, _MOST_OBJECTS):
            for key in hollow:
                if key in kept:
                    continue
                value = hollow[key]
                if key not in texts:
                    if value and key in self._media:
                        hollow[key] = _media(value, values, objects)
                    elif value:
                        hollow[key] = _OTHERS.get(type(value), _OTHER)
                elif type(value) is list:
                    try:
                        hollow[key] = listed = list(map(_COPY, value))
                        objects += listed
                    except TypeError:
                        hollow[key] = _mixed(key, value, values, objects)
                elif type(value) is str and value.strip() is value and value and "<" not in value:
                    hollow[key] = _HOLES[len(values)]  # as _text would, for what most texts are
                    values.append(value)
                else:
                    hollow[key] = _text(value, values, objects)
        if len(objects) > _MOST_OBJECTS:
            raise ValueError
        return objects[0]


def _mixed(key: str, items: list[Any], values: list[Any], objects: list[Row]) -> Any:
    """A list of more than objects, such as the pairs of `history`. Bare captions stay, since the longest is taken."""
    if key == PAIRS_KEY and type(items[0]) is not dict:
        return _OTHERS[list]  # no pairs, but metadata
    listed = []
    for one in items:
        if type(one) is dict:
            objects.append(one := one.copy())
        elif type(one) is list:
            one = [_text(inner, values, objects) for inner in one]
        listed.append(one)
    return listed


def _text(value: Any, values: list[Any], objects: list[Row]) -> Any:
    if type(value) is dict:
        objects.append(value := value.copy())
    elif type(value) is list:
        return [_text(one, values, objects) if type(one) is dict else one for one in value]
    if type(value) is not str:
        return value
    if "<" not in value:
        return _stretch(value, values)
    if _TOO_ODD.search(value):
        raise ValueError
    parts = TAG.split(value)
    parts[::2] = [part and _stretch(part, values) for part in parts[::2]]
    return "".join(parts)


def _stretch(text: str, values: list[Any]) -> str:
    if not (core := text.strip()):
        return text
    hole = _HOLES[len(values)]
    values.append(core)
    return hole if len(core) == len(text) else text.replace(core, hole, 1)


def _media(value: Any, values: list[Any], objects: list[Row]) -> Any:
    if type(value) is list:
        if value and type(value[0]) is float:  # a waveform
            raise ValueError
        return [_media(one, values, objects) for one in value]
    if type(value) is dict:
        objects.append(value := value.copy())
        return value
    if not value or isinstance(value, int | float):
        return value
    hole = _HOLES[len(values)]
    values.append(value)
    return hole.encode() if type(value) is not str else hole + "/" * (local_path(value) == value)


_TEXT_KEYS = (*TURN_KEYS, *REJECTED_KEYS, *PAIR_KEYS, "content", "value", "chosen", "instruction", "output", "history")
_PAIRED_KEYS = ("query", "response", "completion", "question", "problem", "answer", "solution", "caption", "txt")
_MAYBE_RENDERED = frozenset(TEXT_KEYS)
_KEYS_BY_KIND = (key % kind for key in ("%s_url", "input_%s", "rejected_%ss") for kind in KINDS)
_MEDIA_KEYS = (*MEDIA_COLUMNS, *NESTED_KEYS, *_KEYS_BY_KIND, "base64")
_USES = (
    dict.fromkeys((*_TEXT_KEYS, *_PAIRED_KEYS, *TEXT_KEYS, PAIRS_KEY), "text")
    | dict.fromkeys(_MEDIA_KEYS, "media")
    | dict.fromkeys(("role", "from", "type", "tools", "tool_calls", "reasoning_content", "file_name"), "kept")
)


def unread_columns(hollow: Row) -> frozenset[str]:
    """Those that hold something of which only the type stayed."""
    return frozenset(key for key, value in hollow.items() if ascii(_OTHER)[1:-1] in ascii(value))


def seal(sample: ChatSample, absent: set[str]) -> None:
    """Make all that was taken out of a hollow row's sample Unread, so that nothing takes a hole for the real thing."""

    def sealed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: sealed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(sealed, value))
        if isinstance(value, bytes):
            return Unread(bytes, value.decode(), None)
        if isinstance(value, str) and value.startswith(_OTHER):
            return Unread(_TYPES.get(value[1:], object), "", None)
        return Unread(str, value, None) if isinstance(value, str) and HOLE.search(value) else value

    for branch in filter(None, (sample, sample.rejected)):
        branch.row = sealed(branch.row)
        for turn in branch.turns:
            turn.message = turn.message and value_at(branch.row, turn.at)
        for ref in branch.refs:
            ref.value = sealed(ref.value)
        for text in branch.texts:
            if type(text.text) is str and HOLE.search(text.text):
                text.text = Unread(str, text.text, absent)  # type: ignore[assignment]
