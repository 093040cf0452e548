"""A prompt's text, with each item's layout written in."""

import re
import unicodedata
from typing import NamedTuple

from vllint.families.base import Family, Layout
from vllint.measure.conversation import any_of
from vllint.measure.obstacles import Obstacle
from vllint.models.model import Model

DROPPED_MEDIA = Obstacle("the chat template drops media", "the chat template drops or repeats media")
NOT_UNICODE = Obstacle("the text is not valid Unicode", "the text holds a lone surrogate")


class Prompt(NamedTuple):
    """A prompt with each run of pads as a single pad, and the runs' real lengths."""

    text: str
    runs: list[int]


def is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def markers(family: Family) -> re.Pattern[str]:
    return any_of((family.marker("image"), family.marker("video")))


def expand(text: str, layouts: list[Layout], model: Model) -> Prompt | Obstacle:
    family, tokens = model.family, model.family.tokens
    pieces = markers(family).split(text)
    if len(pieces) != len(layouts) + 1:
        return DROPPED_MEDIA
    expanded = [pieces[0]]
    runs: list[int] = []
    for layout, after in zip(layouts, pieces[1:], strict=True):
        if not family.has_grids:
            expanded += [layout.text, after]
        elif expanded[-1].endswith(tokens.start) and after.startswith(tokens.end):
            expanded[-1] = expanded[-1].removesuffix(tokens.start)
            expanded += [layout.text, after.removeprefix(tokens.end)]
        else:  # a template that writes no delimiters gets none added round a single run
            bare = layout.text.startswith(tokens.start)
            expanded += [layout.text[len(tokens.start) : -len(tokens.end)] if bare else layout.text, after]
        runs += layout.runs
    return Prompt("".join(expanded), runs)


def most_tokens(text: str) -> int:
    if text.isascii():
        return len(text)
    return max(len(form.encode(errors="replace")) for form in (text, unicodedata.normalize("NFC", text)))


def refused(error: Exception) -> Obstacle:
    return Obstacle("the chat template refuses the row", f"the chat template raised: {error}")
