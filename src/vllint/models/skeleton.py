"""A chat template's output for one shape of conversation, with holes for the texts."""

import re
from typing import NamedTuple, NoReturn

from vllint.families.base import Json
from vllint.models.template import ChatTemplate, TemplateRefusedError

_HOLE = re.compile("\ue000(\\d+)\ue001")
# Anything by which a template could look into a text or change it: a method, a macro, a slice, most filters.
_READS_TEXT = re.compile(r"\.\w+\s*\(|\bmacro\b|\[[^\]{]*:[^\]]*\]|\|\s*(?!tojson\b)[a-z]|strftime_now")
_CODE = re.compile(r"\{[{%](.*?)[%}]\}", re.DOTALL)
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)


class Skeleton(NamedTuple):
    pieces: list[str]  # one more than the holes
    texts: list[str]  # of the conversation that it was made from

    def filled(self, texts: list[str]) -> str:
        parts = [""] * (2 * len(texts) + 1)
        parts[::2], parts[1::2] = self.pieces, texts
        return "".join(parts)


class _Hole(str):
    """Raises if the template compares it or searches it."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise TypeError("the template reads the text")

    __contains__ = __eq__ = __ne__ = __getitem__ = __iter__ = _refuse
    __hash__ = str.__hash__


def skeleton_of(template: ChatTemplate, messages: list[Json]) -> Skeleton | None:
    """None unless the template only copies each text, once and in order."""
    if any(_READS_TEXT.search(_STRING.sub("''", code)) for code in _CODE.findall(template.source)):
        return None
    texts: list[str] = []

    def hollow(part: Json) -> Json:
        if part["type"] != "text":
            return part
        texts.append(part["text"])
        return part | {"text": _Hole(f"\ue000{len(texts) - 1}\ue001")}

    if not all(isinstance(message["content"], list) for message in messages):
        return None
    try:
        parts = _HOLE.split(template.render([one | {"content": list(map(hollow, one["content"]))} for one in messages]))
        skeleton = Skeleton(parts[::2], texts)
        in_order = parts[1::2] == [str(index) for index in range(len(texts))]
        return skeleton if in_order and skeleton.filled(texts) == template.render(messages) else None
    except TemplateRefusedError:
        return None
