"""A short way through rows that are like one already linted.

Most rows of a dataset differ only in their wording and their images. Where the wording holds nothing that a
rule looks for, the verdict depends on the row's shape alone: its keys, roles and markers. So the first row of each
shape goes through every rule, and if it is clean, later ones need only have their images opened and their length
bounded. Any doubt sends a row the long way. A new rule that reads text must show in `_has_plain_text`.
"""

import re
from dataclasses import dataclass
from typing import Any

from vllint.dialects.sample import ChatSample
from vllint.dialects.turns import MARKERS
from vllint.dialects.view import KNOWN_COLUMNS
from vllint.families.base import Layout
from vllint.measure.length import Extent, extent_past
from vllint.measure.measurement import AnyRow, Context
from vllint.measure.prompt import Prompt, expand, is_encodable, most_tokens
from vllint.media.info import MediaInfo
from vllint.models.skeleton import Skeleton, skeleton_of

_MARKER = MARKERS["image"]
_SPELLINGS = (("messages", "role", "content"), ("conversations", "from", "value"))
_OWN_COLUMNS = ("messages", "conversations", "images", "image")
_READ_ELSEWHERE = re.compile(r"width|height|audio|rejected|_ids$")
_HARMLESS_TAG = re.compile(r"</?(?:think|answer|reasoning|tool_call|tool_response)>")
_BRACKETED_TOKEN = re.compile(r"\[[A-Z/]")
_MAY_BE_EMPTY = (str, list)
_MOST_SHAPES, _MOST_SIZES = 4096, 2**14


@dataclass(slots=True)
class Plain:
    """A row whose text is plain, taken apart."""

    shape: tuple[Any, ...]
    texts: list[str]  # between the markers, in order; none is empty
    paths: list[str]
    layouts: list[Layout]


@dataclass(slots=True)
class Known:
    """What the first row of a shape showed."""

    overhead: int  # the most tokens that the template adds to the text and the images
    skeleton: Skeleton | None
    rows: int = 0
    images: int = 0


class Shapes:
    def __init__(self, context: Context) -> None:
        self.known: dict[tuple[Any, ...], Known | None] = {}
        self._context = context
        self._keys: dict[tuple[str, ...], tuple[str, str, str] | None] = {}
        self._layouts: dict[Any, Layout | None] = {}

    @staticmethod
    def suit(context: Context) -> bool:
        settings, family = context.settings, context.model.family
        if not family.measures("image") or family.minds_company:
            return False
        return context.trainer.is_plain and settings.engine != "processor" and not settings.columns

    def take_apart(self, row: Any) -> Plain | None:
        if type(row) is not dict:
            return None
        keys = tuple(row)
        spelling = self._keys.get(keys) or self._spelling(keys)
        if spelling is None or type(turns := row[spelling[0]]) is not list:
            return None
        _, role_key, content_key = spelling
        shape: list[Any] = [keys]
        texts = []
        for value in row.values():
            kind = type(value)
            shape.append((kind,) if kind in _MAY_BE_EMPTY and not value else kind)
        for turn in turns:
            if type(turn) is not dict or len(turn) != 2:
                return None
            role, content = turn.get(role_key), turn.get(content_key)
            if type(role) is not str or type(content) is not str:
                return None
            shape.append(role)
            for text in content.split(_MARKER) if "<" in content else (content,):
                if not text:
                    shape.append(None)
                elif _has_plain_text(text):
                    shape.append(text.isspace())
                    texts.append(text)
                else:
                    return None
        paths = row.get("images") or row.get("image") or []
        paths = [paths] if type(paths) is str else paths
        if type(paths) is not list or ("image" in row and "images" in row):
            return None
        layouts = []
        for path in paths:
            if type(path) is not str or len(path) > 1024 or ":" in path or path[:1] in "[{":
                return None
            info = self._context.media.probe("image", path)
            layout = self._layouts.get(info) or self._layout(info)
            if layout is None:
                return None
            layouts.append(layout)
        shape.append(len(paths))
        return Plain(tuple(shape), texts, paths, layouts)

    def learn(self, plain: Plain, row: AnyRow | None) -> None:
        """`row` is the measurement of `plain` if that was clean, and None otherwise."""
        if row is None or plain.shape in self.known or len(self.known) >= _MOST_SHAPES:
            return
        context, known = self._context, None
        if isinstance(row.sample, ChatSample) and context.model.template is not None:
            skeleton = skeleton_of(context.model.template, context.trainer.messages(row.sample))
            if skeleton is not None and skeleton.texts == plain.texts:
                known = Known(sum(map(most_tokens, skeleton.pieces)), skeleton)
        elif context.model.tokenizer is None and isinstance(extent := extent_past(row, 1), Extent):
            own = sum(map(most_tokens, plain.texts)) + sum(layout.tokens for layout in plain.layouts)
            known = Known(extent.length.high - own, None)
        self.known[plain.shape] = known

    def surely_fits(self, plain: Plain, known: Known) -> bool:
        limit = self._context.max_length
        if limit is None:
            return True
        most = known.overhead
        for text in plain.texts:
            most += len(text) if text.isascii() else most_tokens(text)
        for layout in plain.layouts:
            most += sum(layout.runs) + len(layout.text)
        return most <= limit or ((length := self.length(plain, known)) is not None and length <= limit)

    def length(self, plain: Plain, known: Known) -> int | None:
        model = self._context.model
        if known.skeleton is None or model.tokenizer is None:
            return None
        prompt = expand(known.skeleton.filled(plain.texts), plain.layouts, model)
        if not isinstance(prompt, Prompt):
            return None
        return len(model.tokenizer.encode(prompt.text)) + sum(prompt.runs) - len(prompt.runs)

    def _spelling(self, keys: tuple[str, ...]) -> tuple[str, str, str] | None:
        if keys not in self._keys and len(self._keys) < _MOST_SHAPES:
            others = (str(key) for key in keys if key not in _OWN_COLUMNS)
            is_plain = not any(
                (key in KNOWN_COLUMNS and key != "label") or _READ_ELSEWHERE.search(key) for key in others
            )
            spellings = [spelling for spelling in _SPELLINGS if spelling[0] in keys]
            self._keys[keys] = spellings[0] if is_plain and len(spellings) == 1 else None
        return self._keys.get(keys)

    def _layout(self, info: Any) -> Layout | None:
        """Only for an image that is sound, upright, and that the trainer loads."""
        if not isinstance(info, MediaInfo) or info.rotated:
            return None
        if len(self._layouts) >= _MOST_SIZES:
            self._layouts.clear()
        trainer = self._context.trainer
        layout = trainer.load_failure("image", info) or trainer.layout(self._context.model.family, "image", info)
        self._layouts[info] = layout if isinstance(layout, Layout) else None
        return self._layouts[info]


def _has_plain_text(text: str) -> bool:
    """No control token, marker or box can be in it, and a tokenizer takes it."""
    if "<" in text and "<" in _HARMLESS_TAG.sub("", text):
        return False
    if ("[" in text and _BRACKETED_TOKEN.search(text)) or (":" in text and "bbox" in text):
        return False
    return text.isascii() or is_encodable(text)
