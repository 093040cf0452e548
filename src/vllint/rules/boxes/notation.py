"""Read the boxes and points in a text. Numbers count only after a key or a tag that says what they are."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Sort = Literal["box", "point", "polygon"]
NUMBER = re.compile(r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
KEYS: dict[str, Sort] = {"bbox_2d": "box", "bbox": "box", "bboxes": "box", "point_2d": "point"}

_FLAT = r"""(?>[-+\d.,\s"']|(?<=\d)[eE]|\\[n"])"""
_GROUP = rf"[\[(]{_FLAT}*+[\])]"
_GROUPS = rf"(?>{_GROUP}(?>[\s,]|\\n)*+)++"
_SHAPES = re.compile(
    rf"""(?P<key>{"|".join(KEYS)})(?:\\?["']|(?<=_2d))\s{{0,8}}:\s*+(?:\\?["'](?=[\[(]))?
        (?P<value>[\[(](?>\s|\\n)*+{_GROUPS}[\])]|{_GROUPS}|(?P<unclosed>[\[(]{{0,2}}[-\d.,\s]++))
    |<(?P<tag>\|(?:box|point|quad)_start\||\|begin_of_box\||box|point|quad)>(?P<body>[-\d.,\s()\[\]]++)
    |data-(?P<attribute>bbox)=\\?["'](?P<words>[-\d.,\s]++)
    |<points?(?P<pairs>(?>\s++x\d*+=\\?"[-\d.]++\\?"\s++y\d*+=\\?"[-\d.]++\\?")++)""",
    re.VERBOSE | re.ASCII,
)
_STRETCH = re.compile(r"[^\[\]()]+")
_QUOTED = re.compile(rf'"({NUMBER.pattern})')
_UNMARKED = re.compile(
    rf"""[\[(]\s*(?:{NUMBER.pattern}\s*,\s*){{3}}{NUMBER.pattern}\s*[\])]|(?:point|coordinate|bbox)s?\\?["']\s*:\s*[\[{{]""",
    re.ASCII,
)


class Shape(NamedTuple):
    """A box, a point or a polygon, as it is written."""

    sort: Sort  # what its notation says it is
    numbers: tuple[float, ...]  # x and y in turn
    spans: tuple[tuple[int, int], ...] = ()  # of each number, if they stand in a text
    is_loose: bool = False  # no model writes it so: a fifth number may be a score, and two may be no point

    @property
    def is_whole(self) -> bool:
        count = len(self.numbers)
        return {"box": count == 4, "point": count == 2, "polygon": count % 2 == 0}[self.sort]

    def __str__(self) -> str:
        shown = ", ".join(f"{number:g}" for number in self.numbers[:8])
        return f"the {self.sort} [{shown}{', ...' if len(self.numbers) > 8 else ''}]"


def may_hold_shapes(text: str) -> bool:
    """Whether a text may hold a box or a point. One character is found many times as fast as a word."""
    return (
        "bbox" in text
        or ("_" in text and ("_2d" in text or "_start|" in text or "_box|" in text))
        or ("<" in text and ("<box" in text or "<point" in text or "<quad" in text))
    )


def shapes_in(text: str) -> Iterator[Shape]:
    for match in _SHAPES.finditer(text):
        if match["pairs"]:
            numbers = [(float(one[1]), one.span(1)) for one in _QUOTED.finditer(text, *match.span("pairs"))]
            yield from (_shape("point", numbers[at : at + 2]) for at in range(0, len(numbers), 2))
            continue
        name = match["key"] or match["tag"] or match["attribute"]
        start, stop = match.span(next(group for group in ("value", "body", "words") if match[group]))
        stretches = _STRETCH.finditer(text, start, stop)
        groups = [[(float(one[0]), one.span()) for one in NUMBER.finditer(text, *part.span())] for part in stretches]
        shapes = _sorted_out(name, [group for group in groups if group])
        if name == "box" and text[start] == "[" != text[start + 1 : start + 2]:
            shapes = [shape._replace(is_loose=True) for shape in shapes]
        is_open = match["unclosed"] or (match["tag"] and text[stop : stop + 1] not in ("<", ""))
        if name == "|begin_of_box|":  # GLM puts any final answer there
            yield from (one for one in shapes if one.sort == "box" and one.is_whole and text[start] == "[")
        else:
            yield from (one for one in shapes if len(one.numbers) >= (4 if is_open else 2))


def unmarked_numbers(text: str) -> set[tuple[float, ...]]:
    """The numbers of everything that looks like a box or a point, but stands outside the known notations."""
    return {tuple(map(float, NUMBER.findall(match[0]))) for match in _UNMARKED.finditer(_SHAPES.sub("", text))}


_Numbers = list[tuple[float, tuple[int, int]]]


def _sorted_out(name: str, groups: list[_Numbers]) -> list[Shape]:
    """The shapes that the bracketed groups of numbers after this key or tag stand for."""
    sizes, joined = [len(group) for group in groups], [number for group in groups for number in group]
    if "point" in name:
        return [_shape("point", group) for group in groups]
    if "quad" in name or (len(sizes) > 2 and set(sizes) == {2}):
        return [_shape("polygon", joined)]
    if sizes == [2] and name != "bbox_2d":  # ms-swift and UI-TARS write a point as a box of one corner
        return [_shape("point", joined)]
    is_corners = len(sizes) == 2 and max(sizes) <= 2
    is_loose = name not in ("bbox_2d", "|box_start|")
    boxes = [joined] if is_corners else groups
    return [_shape("polygon" if len(box) == 8 and is_loose else "box", box, is_loose) for box in boxes]


def _shape(sort: Sort, numbers: _Numbers, is_loose: bool = False) -> Shape:
    return Shape(sort, tuple([value for value, _ in numbers]), tuple([span for _, span in numbers]), is_loose)


def listed_numbers(value: object) -> tuple[float, ...] | None:
    """The numbers of a list that holds nothing else, or None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list) or not all(type(one) in (int, float) and abs(one) < 1e300 for one in value):
        return None
    return tuple(map(float, value))
