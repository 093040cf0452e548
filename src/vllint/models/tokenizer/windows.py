"""Tokenizes a long text a window at a time, since at once it takes hundreds of bytes of memory a character.

The next window starts at a place from which the tokenizer, starting anew, gives the very tokens that end this one.
Each token then has the same neighbours as in one of the two, and that is all that BPE's result depends on.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vllint.core.errors import VllintError
from vllint.models.tokenizer.sentencepiece import SPACE

Encode = Callable[[str], bytes]  # gives the bytes of an array of ids, with none that opens or closes a sequence
WINDOW = 2**16  # characters
WIDEST = 2**20  # the most characters that are ever tokenized at once
_OVERLAP = 2**10
_PLACES = 2**8  # more than the longest token has characters
# Some tokenizers put a space before a text. One of these, put first, takes it in the text's place.
_LEADS = ("\n", "0")
_TO_LINE_END = re.compile(r"[^\S\r\n]*+[\r\n]")


class IndivisibleTextError(VllintError):
    """A text has no place at which one window could end and the next begin."""

    def __init__(self, message: str = "a text is too long to tokenize whole, and has no place to divide it") -> None:
        super().__init__(message)


class Window(NamedTuple):
    """A stretch of a long text, with its ids."""

    start: int
    stop: int
    ids: bytes  # of the text from start to stop
    # What was tokenized: the lead, and then the text from the start to some way past the stop.
    lead: str
    text: str


class _Seam(NamedTuple):
    """A place at which the next window can start."""

    place: int
    lead: str
    ids: bytes  # from there to the end of the window


def in_windows(text: str, encode: Encode) -> Iterator[Window]:
    seam, size = _Seam(0, "", b""), WINDOW
    while size <= WIDEST:
        start, lead = seam.place, seam.lead
        part = _part(text, start, start + size)
        ids = _after(lead, part, encode)
        # With more text in sight, the tokens at the seam must still be the same.
        if ids is None or not ids.startswith(seam.ids[: len(seam.ids) // 2]):
            break
        if start + size >= len(text):
            yield Window(start, len(text), ids, lead, part)
            return
        if (next_seam := _seam(part, ids, encode)) is None:
            size *= 4
            continue
        seam, size = next_seam._replace(place=start + next_seam.place), WINDOW
        yield Window(start, seam.place, ids[: len(ids) - len(seam.ids)], lead, part)
    raise IndivisibleTextError


def _part(text: str, start: int, stop: int) -> str:
    """Cut a window's text. White space between two line ends is one word, so the next line end is kept in sight."""
    part = text[start:stop]
    blank = part[len(part.rstrip()) :]
    has_line_end = len(blank) >= _OVERLAP and ("\n" in blank or "\r" in blank)
    return part + "\n" if has_line_end and _TO_LINE_END.match(text, stop) else part


def _seam(part: str, ids: bytes, encode: Encode) -> _Seam | None:
    last = len(part) - _OVERLAP
    for place in range(last, last - _PLACES, -1):
        if unicodedata.combining(part[place]):  # normalizing sorts a run of those as a whole
            continue
        # After a space, the one that the tokenizer puts first would stand for it, and the seam lie one place earlier.
        for lead in _LEADS if part[place - 1] in (" ", SPACE) else ("", *_LEADS):
            tail = _after(lead, part[place:], encode)
            if tail is not None and ids.endswith(tail):
                return _Seam(place, lead, tail)
    return None


def _after(lead: str, text: str, encode: Encode) -> bytes | None:
    """The ids of the text when tokenized after the lead, or None if the two share a token."""
    of_lead, ids = encode(lead), encode(lead + text)
    return ids[len(of_lead) :] if ids.startswith(of_lead) else None
