"""The placeholder spans in stored tokens. Positions count ids in `input_ids`, and characters in text."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from vllint.data.dialects.sample import Ints
from vllint.media.kinds.base import Kind
from vllint.models.families.base import MediaTokens

Role: TypeAlias = str  # a field of MediaTokens
_ROLES = MediaTokens._fields
_DELIMITERS = ("start", "end", "audio_start", "audio_end")


class Mark(NamedTuple):
    """One delimiter, or one unbroken run of pads."""

    role: Role
    start: int
    stop: int
    size: int  # in tokens


@dataclass(slots=True)
class Span:
    """A run of pads that stands for an item or a frame. `start` and `stop` leave out the delimiters."""

    kind: Kind | None  # None: two delimiters with nothing between
    start: int
    stop: int
    size: int
    whole: bool = True
    expected: int | None = None  # for a family without grids, where its length can be known
    is_merged: bool = False  # the pads of a video and of its audio take turns in it; `size` counts its own kind


class Flaw(NamedTuple):
    """A place where pads and delimiters do not form a whole span."""

    shape: Literal["cut", "unclosed", "unopened", "interrupted", "stray", "delimiter", "frames"]
    role: Role
    start: int
    stop: int
    size: int
    expected: int | None = None


@dataclass(slots=True)
class Markup:
    """All the spans of a stored row, and its flaws."""

    spans: list[Span] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    end: int = 0  # just past the last pad or delimiter


def marks_in_ids(ids: Ints, vision_ids: tuple[int | None, ...]) -> list[Mark]:
    """Find the delimiters and placeholder runs. `vision_ids` are the ids of MediaTokens in order, or None."""
    known = [token for token in vision_ids if token is not None] or [-1]
    places = ((ids >= min(known)) & (ids <= max(known))).nonzero()[0]
    if not len(places):
        return []
    values = ids[places]
    breaks = ((values[1:] != values[:-1]) | (places[1:] - places[:-1] != 1)).nonzero()[0].tolist()
    marks = []
    first = 0
    for last in (*breaks, len(places) - 1):
        value, start, size = values.item(first), places.item(first), last + 1 - first
        first = last + 1
        if value in vision_ids:
            role = _ROLES[vision_ids.index(value)]
            if role in _DELIMITERS:
                marks += [Mark(role, place, place + 1, 1) for place in range(start, start + size)]
            else:
                marks.append(Mark(role, start, start + size, size))
    return marks


def marks_in_text(text: str, tokens: MediaTokens) -> list[Mark]:
    marks = []
    for match in _pattern(tokens).finditer(text):
        index = (match.lastindex or 1) - 1
        marks.append(Mark(_ROLES[index], *match.span(), (match.end() - match.start()) // len(tokens[index])))
    return marks


@lru_cache
def _pattern(tokens: MediaTokens) -> re.Pattern[str]:
    texts = zip(_ROLES, (re.escape(token) or "(?!)" for token in tokens), strict=True)
    return re.compile("|".join(f"({text})" if role in _DELIMITERS else f"((?>{text})++)" for role, text in texts))


def read_markup(marks: list[Mark], content_end: int) -> Markup:
    """Group marks into spans. `content_end` is where the sequence stops, before any padding."""
    markup = Markup(end=marks[-1].stop if marks else 0)
    outer: Mark | None = None  # some transformers versions put one more pair round a video's frames
    index = 0
    while index < len(marks):
        mark = marks[index]
        if mark.role == "start" and _opens_frames(marks, index):
            if outer is not None:
                markup.flaws.append(Flaw("delimiter", *outer))
            outer = mark
            index += 1
        elif mark.role == "start":
            index = _read_opened(marks, index, content_end, markup)
        elif mark.role == "end":
            if outer is None or marks[index - 1].stop != mark.start:
                markup.flaws.append(Flaw("delimiter", *mark))
            outer = None
            index += 1
        elif index + 1 < len(marks) and marks[index + 1].role == "end" and marks[index + 1].start == mark.stop:
            markup.spans.append(Span(mark.role, mark.start, mark.stop, mark.size, whole=False))
            markup.flaws.append(Flaw("unopened", *mark))
            index += 2
        else:
            markup.flaws.append(Flaw("stray", *mark))
            index += 1
    if outer is not None and not markup.flaws:
        markup.flaws.append(Flaw("delimiter", *outer))
    return markup


def _opens_frames(marks: list[Mark], index: int) -> bool:
    if index + 2 >= len(marks):
        return False
    outer, inner, run = marks[index : index + 3]
    return inner.role == "start" and run.role == "video" and outer.stop < inner.start


def _read_opened(marks: list[Mark], index: int, content_end: int, markup: Markup) -> int:
    """Read from an opening delimiter; returns the index of the first mark not used."""
    opening, after = marks[index], index + 1
    while after < len(marks) and marks[after].role not in ("start", "end"):
        after += 1
    runs = marks[index + 1 : after]
    closing = marks[after] if after < len(marks) and marks[after].role == "end" else None
    if not runs and closing is not None and closing.start == opening.stop:
        markup.spans.append(Span(None, opening.stop, opening.stop, 0))
        return after + 1
    if not runs or (closing is None and runs[0].start != opening.stop):
        markup.flaws.append(Flaw("cut" if opening.stop >= content_end else "delimiter", *opening))
        return index + 1
    run = runs[0]
    if closing is None:
        markup.spans.append(Span(run.role, run.start, run.stop, run.size, whole=False))
        markup.flaws.append(Flaw("cut" if run.stop >= content_end else "unclosed", *run))
        return index + 2
    whole = len(runs) == 1 and opening.stop == run.start and run.stop == closing.start
    size = sum(piece.size for piece in runs)
    markup.spans.append(Span(run.role, run.start, runs[-1].stop, size, whole))
    if not whole:
        markup.flaws.append(Flaw("interrupted", run.role, opening.stop, closing.start, size))
    return after + 1
