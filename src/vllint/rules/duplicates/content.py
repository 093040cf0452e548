"""What a row teaches, apart from its dialect, its container, its id and the names of its files."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from vllint.core.findings import Failure, Unchecked
from vllint.data.containers.base import Record
from vllint.data.containers.content import content_of
from vllint.data.dialects.media_refs import listed_media
from vllint.data.dialects.sample import (
    ChatSample,
    KeyPath,
    MediaRef,
    NotASampleError,
    Row,
    Slot,
    Text,
    Turn,
    dotted,
    outline_of,
    value_at,
)
from vllint.measure.pack import members_of
from vllint.measure.row import AnyRow, ChatRow, Context, StoredRow
from vllint.measure.structure import Form, Structure, at_holes
from vllint.media.analysis import Analyzed, Mark, digest
from vllint.media.kinds import named_kind
from vllint.media.kinds.base import Kind
from vllint.media.paths import local_path

# Columns that no dialect reads as text, but that make the same words another question, or give its answer.
_OF_QUESTION = frozenset(
    """choices options candidates hint context passage A B C D E objects bbox bboxes box boxes region
    start end start_time end_time video_start video_end""".split()  # noqa: SIM905
)
SOLUTIONS = ("solution", "ground_truth", "reward_model", "answer")
VERDICTS = ("label", "kto_tag")
_BESIDE = _OF_QUESTION.union(SOLUTIONS, VERDICTS)
_EXCERPT = frozenset(("video_start", "video_end", "start_time", "end_time"))  # of a part that names its file
_MOST_STRUCTURES = 4096
_UNNAMED = Unchecked("the row does not name all its media")
_UNUSABLE = Unchecked("a media file is missing or unusable")


class Medium(NamedTuple):
    kind: Kind
    field: str
    marks: tuple[Mark, ...]


class Content(NamedTuple):
    turns: list[tuple[str, str]]  # each role, and its words
    media: list[Medium]  # those that are known
    setting: str = ""  # what else shapes the question: tools, options, the part of a clip
    outcome: str = ""  # what else is learnt: a rejected answer, a solution, a label
    is_whole: bool = True  # no item is left out of `media`
    unchecked: Unchecked | None = None


class _Shape(NamedTuple):
    """What the rows of one structure share."""

    turns: list[tuple[str, Form]]
    media: list[tuple[MediaRef, Any, str, int | None]]  # each with its holes, its field, and its place in the items
    tools: str
    reasoning: list[Form]
    rejected: list[Form]
    beside: list[str]
    excerpts: list[KeyPath]
    unread: list[tuple[Kind, KeyPath]]  # keys that no dialect reads, but that are named like media
    unnamed: int  # markers without a file


class Reader:
    """For one shard. It goes by the row as it is written, since a trainer may pass over what tells two rows apart."""

    def __init__(self, context: Context) -> None:
        self._library, self._is_similar = context.media, context.settings.similar
        self._shapes: dict[Structure, _Shape] = {}
        self._last: AnyRow | None = None
        self._contents: list[Content] = []

    def __call__(self, row: AnyRow) -> list[Content]:
        """One for each member of a pack. Several rules ask for each row in turn."""
        if row is not self._last:
            self._contents = [self._chat(row)] if type(row) is ChatRow else list(map(self._any, members_of(row)))
            self._last = row
        return self._contents

    def _any(self, row: AnyRow) -> Content:
        return self._chat(row) if isinstance(row, ChatRow) else self._stored(row)

    def _chat(self, row: ChatRow) -> Content:
        structure, values, value = row.structure, row.values, row.value
        if (shape := self._shapes.get(structure)) is None:
            shape = _shape(structure, value)
            if structure.is_skeleton:
                self._shapes = self._shapes if len(self._shapes) < _MOST_STRUCTURES else {}
                self._shapes[structure] = shape
        setting, outcome = shape.tools, ""
        for form in shape.reasoning:
            setting += "\0" + form(values)
        for at in shape.excerpts:
            setting += _shown(value_at(value, at))
        for key in shape.beside:
            if (shown := _shown(value[key])) and key in _OF_QUESTION:
                setting += f"\0{key}\0{shown}"
            elif shown:
                outcome += f"\0{shown}"
        for form in shape.rejected:
            outcome += "\0" + form(values)
        found: list[tuple[Kind, str, Any, Any]] = []
        for ref, holes, field, index in shape.media:
            if index is not None and (info := row.items[index].info) is not None:
                found.append((ref.kind, field, None, info))
            else:
                own = ref.value if holes is None else at_holes(holes, values)
                found.append((ref.kind, field, own, self._library.probe(ref.kind, own)))
        turns, lacks_media = [(role, form(values)) for role, form in shape.turns], shape.unnamed > 0
        if shape.unread:
            others = _refs_at(shape.unread, value)
            found += [(ref.kind, dotted(ref.at), ref.value, self._library.probe(ref.kind, ref.value)) for ref in others]
            lacks_media = shape.unnamed > len(others)
        return self._with_media(turns, found, setting, outcome, lacks_media)

    def _stored(self, row: StoredRow) -> Content:
        sample = row.sample
        turns = [(role, one) for role, one in (("stored", sample.tokens), ("assistant", sample.response))]
        if not isinstance(sample.tokens, str):
            turns[0] = ("stored", sample.tokens[row.content[0] : row.content[1]])
        words = [(role, one.strip() if isinstance(one, str) else _ids(one)) for role, one in turns if one is not None]
        found = [(ref.kind, dotted(ref.at), ref.value, self._library.probe(ref.kind, ref.value)) for ref in sample.refs]
        is_stated = any(one.grids or one.pixel_rows for one in sample.media.values())
        lacks_media = any(item.ref is None for item in row.items) or (
            not found and bool(is_stated or row.markup.spans or row.opaque)
        )
        labels = _shown([label for label in _listed(sample.row.get("labels")) if label != -100])
        return self._with_media(words, found, "", labels, lacks_media)

    def _with_media(
        self,
        turns: list[tuple[str, str]],
        found: list[tuple[Kind, str, Any, Any]],
        setting: str,
        outcome: str,
        lacks_media: bool,
    ) -> Content:
        media, unchecked = [], _UNNAMED if lacks_media else None
        for kind, field, value, probe in found:
            if type(probe) is Analyzed and probe.marks:
                media.append(Medium(kind, field, probe.marks))
                unchecked = _UNUSABLE if probe.is_damaged and self._is_similar else unchecked
            elif isinstance(probe, Failure) and probe.cause == "skipped":
                unchecked = Unchecked(probe.reason)
                media += [Medium(kind, field, marks)] if (marks := self._by_name(value)) else []
            else:
                unchecked = _UNUSABLE
        return Content(turns, media, setting, outcome, len(media) == len(found) and not lacks_media, unchecked)

    def _by_name(self, value: Any) -> tuple[Mark, ...]:
        """What is not opened is still the same as what has its name."""
        marks = []
        for one in value if isinstance(value, list) else [value]:
            if not isinstance(one, str | bytes):
                return ()
            roots = self._library.roots if (path := local_path(one)) and not path.startswith("/") else ()
            name = digest(one) if isinstance(one, bytes) else key_of(*roots, one)
            marks.append((name % 2**64, name, None))
        return tuple(marks)


_readers: dict[Context, Reader] = {}


def reader_for(context: Context) -> Callable[[AnyRow], list[Content]]:
    """The rules of one shard share it."""
    if (reader := _readers.get(context)) is None:
        _readers.clear()
        reader = _readers[context] = Reader(context)
    return reader


def media_values(row: AnyRow) -> Iterator[Any]:
    """All that it names or holds, with each frame of a list on its own."""
    for member in members_of(row):
        refs = _refs(_sample(member.own)) + unread_refs(member) if isinstance(member, ChatRow) else member.sample.refs
        for ref in refs:
            yield from ref.value if isinstance(ref.value, list) else [ref.value]


def unread_refs(row: ChatRow) -> list[MediaRef]:
    return _refs_at(_unread_media(row.structure), row.value)


def key_of(*texts: str) -> int:
    return digest("\0".join(texts).encode(errors="surrogatepass"))


def _shape(structure: Structure, row: Row) -> _Shape:
    sample = _sample(structure)
    places = {id(ref): index for index, (ref, _, _) in enumerate(structure.media)}
    branches, refs = [one for one in (sample, sample.rejected) if one is not None], _refs(sample)
    media = [(ref, structure.holes_of(ref.value), dotted(ref.at), places.get(id(ref))) for ref in refs]
    read = {part.at[0] for branch in branches for part in branch.texts if part.at}
    holders = [ref.at[:-1] for ref in refs if len(ref.at) > 1 and _is_object(row, ref.at[:-1])]
    extras = [value for turn in sample.turns if turn.extras for value in turn.extras.values()]
    return _Shape(
        [(turn.role, structure.form_of(_words(turn))) for turn in sample.turns],
        media,
        _shown(sample.tools) + "".join(_shown(value) for value in extras if not isinstance(value, str)),
        [structure.form_of(outline_of(value)) for value in extras if isinstance(value, str)],
        [structure.form_of(_words(turn)) for turn in sample.rejected.turns] if sample.rejected else [],
        sorted(_BESIDE.intersection(row) - read),
        [(*at, key) for at in holders for key in sorted(_EXCERPT.intersection(value_at(row, at)))],
        _unread_media(structure),
        sum(slot.ref is None for _, slot in sample.slots),
    )


def _sample(structure: Structure) -> ChatSample:
    """As it is written, unless the trainer finds more media in it, as ms-swift does in <img> tags."""
    return structure.sample if len(structure.sample.refs) > len(structure.written.refs) else structure.written


def _refs(sample: ChatSample) -> list[MediaRef]:
    """Of both branches, kind by kind."""
    known = {ref.at for ref in sample.refs}
    others = [ref for ref in sample.rejected.refs if ref.at not in known] if sample.rejected else []
    return sorted(sample.refs + others, key=lambda ref: ref.kind)


def _words(turn: Turn) -> str:
    """White space round a marker, and whether the marker opens or closes the turn, differ between dialects."""
    runs = groupby(turn.parts, lambda part: isinstance(part, Slot))
    stretches = ("".join(part.outline for part in run if isinstance(part, Text)).strip() for _, run in runs)
    return "\1".join(filter(None, stretches))


def _unread_media(structure: Structure) -> list[tuple[Kind, KeyPath]]:
    """Benchmarks are published with columns such as `image_1` and `imgname`."""
    keys = (at for at, may_be_lost in structure.unread_keys if may_be_lost or not structure.written.refs)
    return sorted(((kind, at) for at in keys if (kind := named_kind(str(at[-1])))), key=str)


def _refs_at(keys: list[tuple[Kind, KeyPath]], row: Row) -> list[MediaRef]:
    refs = []
    for kind, (*holder, key) in keys:
        with suppress(LookupError, TypeError, NotASampleError):  # a key that the trainer made up, or no media at all
            listed = listed_media(value_at(row, tuple(holder)), kind, (str(key),)) or ()
            refs += [MediaRef(kind, ref.value, (*holder, *ref.at)) for ref in listed]
    return refs


def _is_object(row: Row, at: KeyPath) -> bool:
    try:
        return isinstance(value_at(row, at), dict)
    except (LookupError, TypeError):
        return False


def _shown(value: Any) -> str:
    """The same in every container: a CSV holds text, and Arrow adds nulls and widens whole numbers."""
    if isinstance(value, str) and value[:1] in ("[", "{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return str(value)
    if isinstance(value, str | int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return "" if value is None or (isinstance(value, list | dict) and not value) else content_of(Record(value)).digest


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list) else []


def _ids(tokens: Any) -> str:
    return f"{digest(tokens.astype('int64').tobytes()):x}"
