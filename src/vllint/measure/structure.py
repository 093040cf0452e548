"""What follows from a conversation's structure: how the trainer reads it, and its prompt with holes for the wording.

It is worked out on a hollow row, where text and media are Unread, and shared by all rows of that structure. If a
trainer or a template needs the text after all, that raises, and each such row is its own structure, with no holes.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import count
from operator import itemgetter, length_hint
from typing import Any, NamedTuple

from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.dialects import sample_or_finding
from vllint.data.dialects.sample import FIRST_HOLE, HOLE, ChatSample, Row, Slot, StoredSample, Unread
from vllint.data.dialects.skeleton import Listing, SkeletonMaker, seal, skeleton_of, unread_columns
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.pieces import APART
from vllint.measure.unread import UnreadKey, unread_keys
from vllint.media.kinds import KINDS
from vllint.models.template import TemplateRefusedError

_MOST_STRUCTURES, _LONGEST_KEY = 4096, 2**14
_MEDIA_HOLE = re.compile(HOLE.pattern + r"/?(\.\w+)?")
_NORMALIZED_WHOLE, _SLICE = 2**16, 2**8  # characters
_ASCII = bytes(range(128))
REFUSED = "the chat template refuses the row"
NOT_UNICODE = Unchecked("the text is not valid Unicode", "the text holds a lone surrogate")


Form = Callable[[list[Any]], str]  # a text with holes: it takes a row's values


def fixed(text: str) -> Form:
    return lambda _: text


def _with_holes(outline: str) -> Form:
    """One join copies each text once; `str.format` takes three times as long."""
    literals, places = HOLE.split(outline), list[int]()
    for index, hole in enumerate(HOLE.findall(outline)):
        places += index - len(literals), ord(hole) - FIRST_HOLE
    if not places:
        return fixed(outline)
    pick = itemgetter(*places, -1)
    return lambda values: "".join(pick(values + literals))


class Outline(NamedTuple):
    """A prompt, with one pad for each item. Its texts are still to be filled."""

    pieces: list[tuple[Form, int]]  # each with its flags
    chunks: list[Form]  # the pieces, joined as they are tokenized
    markers: int
    overhead: int  # the most tokens that it has beyond the row's texts
    wording: list[int] | None = None  # the places of those among a row's values, if it has holes for them


class Structure:
    def __init__(self, written: ChatSample, trainer: Trainer, absent: set[str] | None = None) -> None:
        written, self.aside = trainer.prompt.without_unmodelled_media(written)
        self.written, self.trainer, self.is_skeleton = written, trainer, absent is not None
        self.absent = set() if absent is None else absent  # it holds only for rows whose text has none of these
        self.reading = trainer.prompt.read(written)
        self.sample = sample = self.reading.sample  # as the trainer reads it
        if self.aside:
            self.reading.unmodelled = trainer.media.why_unmodelled(self.aside[0].kind)
        self.dropped = dropped_slots(sample, trainer)
        self.is_paired = not sample.spare and len(sample.refs) == len(sample.slots)
        numbers = {kind: count() for kind in KINDS}
        self.media = [
            (ref, self._holes(ref.value) if self.is_skeleton else None, next(numbers[ref.kind]))
            for ref in (*sample.refs, *self.aside)
        ]
        self.has_sounds = any(ref.kind == "audio" for ref in sample.refs)
        self._texts = [one.outline for one in sample.texts]
        self._form = _with_holes if self.is_skeleton else fixed
        self.text = self._form("\0".join(self._texts))
        self.unread_columns: frozenset[str] | None = None  # once it is shared
        self.colons = 0  # in the JSON of its hollow row
        self.findings: Any = None  # of the rules about a structure, which the linter keeps here
        self.rejected = None if written.rejected is None else Structure(written.rejected, trainer, absent)

    @cached_property
    def texts(self) -> list[Form]:
        return list(map(self._form, self._texts))

    def form_of(self, outline: str) -> Form:
        """For any text that is made of its texts' outlines."""
        return self._form(outline)

    def holes_of(self, value: Any) -> Any:
        """For `at_holes`, of any of its media values. None where the value is the row's own."""
        return self._holes(value) if self.is_skeleton else None

    def shared(self, work: Callable[["Structure"], Iterable[Any]]) -> list[Any] | None:
        """What `work` gives for every row of this structure, or None if it needs to see each row's text."""
        absent = self.absent.copy()
        try:
            results = list(work(self))
        except Exception:  # as in Structures._shared
            results = None
        has_searched = self.absent != absent
        self.absent &= absent
        return None if has_searched else results

    @cached_property
    def unread_keys(self) -> list[UnreadKey]:
        return [] if self.reading.stop else unread_keys(self.written, self.reading, self.trainer)

    @cached_property
    def outline(self) -> Outline | Unchecked:
        """Its pieces need not know their part in training, which may take many renders."""
        return self._outline(labelled=False)

    @cached_property
    def labelled_outline(self) -> Outline | Unchecked:
        return self._outline(labelled=True)

    def _outline(self, labelled: bool) -> Outline | Unchecked:
        try:
            pieces = self.trainer.prompt.pieces(self.sample, labelled)
        except TemplateRefusedError as error:
            return Unchecked(REFUSED, f"the chat template raised: {error}")
        prompt, text = "".join([text for text, _ in pieces]), "".join(self._texts)
        if size_of(prompt) is None:
            return NOT_UNICODE
        spared, wording, tokenizer = 0, None, self.trainer.model.tokenizer
        if self.is_skeleton:
            spared = tokenizer.spared_in(prompt) if tokenizer else 0
            wording = [ord(hole) - FIRST_HOLE for hole in set(HOLE.findall(text))]
            if any(prompt.count(hole) > text.count(hole) for hole in HOLE.findall(prompt)):
                raise TypeError("the prompt repeats a text")
            if re.search(HOLE.pattern * 2, prompt) and any(marker[0] != "<" for marker in self.trainer.prompt.markers):
                raise TypeError("two texts could join into a marker")  # hollow.py rules that out for a <tag>
            prompt, text = HOLE.sub("", prompt), HOLE.sub("", text)
        chunks = [""]
        for piece, flags in pieces:
            chunks[-1:] = [chunks[-1], piece] if flags & APART else [chunks[-1] + piece]
        return Outline(
            [(self._form(piece), flags) for piece, flags in pieces],
            [self._form(chunk) for chunk in chunks if chunk],
            sum(map(prompt.count, self.trainer.prompt.markers)),
            most_tokens(prompt) - most_tokens(text) - spared + len(chunks) - 1,  # a space may be put before each
            wording,
        )

    def _holes(self, value: Any) -> Any:
        """The place of a media value, or those of its frames."""
        if type(value) is list:
            return list(map(self._holes, value))
        if type(value) is not Unread or not _MEDIA_HOLE.fullmatch(value.outline):
            raise TypeError("the value is not one hole")
        return ord(value.outline[0]) - FIRST_HOLE


def dropped_slots(sample: ChatSample, trainer: Trainer) -> list[tuple[int, Slot]]:
    """Those that get no placeholder, each with its turn's index."""
    return [
        (at, slot) for at, slot in sample.slots if not trainer.prompt.keeps_media(sample.roles[at], not at, slot.kind)
    ]


def at_holes(holes: Any, values: list[Any]) -> Any:
    return values[holes] if type(holes) is int else [at_holes(hole, values) for hole in holes]


class Structures:
    """Those that came twice, since working one out costs as much as several rows."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._emptied = trainer, SkeletonMaker(trainer.loader.extra_keys)
        self._known: dict[Listing, Structure | None] = {}
        self._seen: set[int] = set()

    def of(self, row: Any, values: list[Any], others: list[Any]) -> Structure | StoredSample | DraftFinding:
        """What is taken out of the row goes to those two lists; see `Hollower`."""
        try:
            key = self._emptied(row, values, others)
        except (AttributeError, IndexError, TypeError, ValueError, RecursionError):
            return self.own(row)
        if (structure := self._known.get(key)) is None and key not in self._known and _is_small(key):
            if len(self._known) == _MOST_STRUCTURES or len(self._seen) == 16 * _MOST_STRUCTURES:
                self._known, self._seen = {}, set()
            if hash(key) in self._seen and not any(type(one) is str and HOLE.search(one) for one in values):
                structure = self._known[key] = self._shared(row, key, values)
            self._seen.add(hash(key))
        if structure is None or (structure.absent and _holds_any(structure, values)):
            return self.own(row)
        return structure

    def own(self, row: Any) -> Structure | StoredSample | DraftFinding:
        sample = sample_or_finding(row, self._trainer.loader.sample_of)
        return Structure(sample, self._trainer) if isinstance(sample, ChatSample) else sample

    def _shared(self, row: Row, listing: Listing, values: list[Any]) -> Structure | None:
        try:
            skeleton = skeleton_of(listing)
            unread, colons = unread_columns(skeleton), repr(skeleton).count(":")
            sample, own, absent = self._trainer.loader.sample_of(skeleton), self.own(row), set[str]()
            if not isinstance(sample, ChatSample) or not isinstance(own, Structure):
                return None
            seal(sample, absent)
            structure = Structure(sample, self._trainer, absent)
            structure.unread_columns, structure.colons = unread, colons
            # A dialect that reads a column which hollow.py takes for metadata shows here.
            is_sound = _results(structure, values) == _results(own, values) or _holds_any(structure, values)
        except Exception:  # whatever was done with an Unread value; the row's own structure raises any real fault
            return None
        return structure if is_sound else None


def _is_small(key: Listing) -> bool:
    return sum(map(length_hint, key), len(key)) <= _LONGEST_KEY


def _holds_any(structure: Structure, values: list[Any]) -> bool:
    text = structure.text(values)
    for words in structure.absent:
        if words[:1] in text and words in text:  # one character is found many times as fast
            return True
    return structure.rejected is not None and _holds_any(structure.rejected, values)


def _results(structure: Structure, values: list[Any]) -> list[Any]:
    def filled(outline: Outline | Unchecked) -> Any:
        return isinstance(outline, Outline) and [(form(values), flags) for form, flags in outline.pieces]

    outlines = () if structure.reading.stop else (structure.outline, structure.labelled_outline)
    media = [(ref.at, ref.value if holes is None else at_holes(holes, values)) for ref, holes, _ in structure.media]
    own = [structure.reading.findings, structure.text(values), media, *map(filled, outlines)]
    return own + (_results(structure.rejected, values) if structure.rejected else [])


def size_of(text: str) -> int | None:
    """A byte-level tokenizer never makes more tokens than the text has bytes. None if it has a lone surrogate."""
    if text.isascii():
        return len(text)
    try:
        size = len(data := text.encode())
    except UnicodeEncodeError:
        return None
    # Normalising can lengthen only what is past ASCII, which in many languages is a few characters.
    rest = data.translate(None, _ASCII).decode() if size < 1.2 * len(text) else text
    if unicodedata.is_normalized("NFC", rest):
        return size
    if len(text) <= _NORMALIZED_WHOLE:
        return max(size, len(unicodedata.normalize("NFC", text).encode()))
    # Python sorts a run of combining marks in quadratic time. Decomposed, slices add up, and are no shorter.
    slices = (text[start : start + _SLICE] for start in range(0, len(text), _SLICE))
    return max(size, sum(len(unicodedata.normalize("NFD", one).encode()) for one in slices))


def most_tokens(text: str) -> int:
    return size_of(text) or size_of(text.encode(errors="replace").decode()) or 0
