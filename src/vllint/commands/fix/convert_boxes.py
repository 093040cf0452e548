"""`fix --boxes-from`: what is refused before any row is read, each row's conversion, and what only all rows show."""

import re
from collections import Counter, defaultdict
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from vllint.core.errors import VllintError
from vllint.core.findings import DraftFinding
from vllint.core.messages import counted, location
from vllint.data.containers import json_text
from vllint.data.dialects.packs import Pack, in_member
from vllint.data.dialects.sample import Row, dotted
from vllint.engine.execution.file_result import FileResult
from vllint.engine.plan import Plan
from vllint.engine.plan.job import session_for
from vllint.measure import measure, read
from vllint.measure.pack import PackedRow, members_of
from vllint.measure.row import AnyRow, ChatRow, Context
from vllint.rules import FRAME
from vllint.rules.boxes import converting, history
from vllint.rules.boxes.frames import described, has_known_frame, source_frame
from vllint.rules.boxes.judging import Evidence, Seen, is_converted, seen
from vllint.rules.boxes.notation import NUMBER, shapes_in
from vllint.rules.boxes.placed import has_objects
from vllint.rules.linter import Linter
from vllint.rules.repairs.attempts import Attempt

if TYPE_CHECKING:
    from vllint.commands.scan.scan import Scan

BOXES = "boxes"  # a spool: what each row held before it was converted
_REMEDY = "Convert it yourself, or set it aside with --quarantine: it is still in the old frame."
_MARKED = "has boxes"
_MOST_PLACES = 5
_MOST_MARKED = 256  # rows of a file
_LEFT = {
    "unmarked": "numbers that look like a box or a point but follow no known key or tag",
    "column": "a column of boxes, which no model reads",
    "objects": "ms-swift's `objects`, which it converts itself",
    "tokens": "token ids",
}
_ESCAPE_OR_NUMBER = re.compile(rf"\\u[0-9a-fA-F]{{4}}|\\.|({NUMBER.pattern})".encode())


class Note(NamedTuple):
    """Of a row that has boxes, or something like them."""

    boxes: list[Seen]  # before it was converted
    traits: set[str]
    marks: tuple[bytes, bytes] | None  # before and after, if it was changed; see history.py


def prepare(plan: Plan) -> None:
    if left_out := [*plan.unread, *plan.excluded]:
        raise VllintError(
            f"--boxes-from must convert every dataset of the config, or two frames would remain, and {left_out[0]} "
            "is not read; name the files to convert as PATHs"
        )
    for job, source, _ in plan.parts:
        session = session_for(job)
        context, settings = session.linter(source).context, job.settings
        frame, family = source_frame(context), context.family
        if session.model.guessed:
            raise VllintError("--boxes-from converts to the model's frame, so it needs --model or --train-config")
        if not family.box_scale and (option := session.linter(source).doubts.about_sizes):
            raise VllintError(f"--boxes-from can't convert: the model's frame rests on `{option}`, which is not known")
        if not has_known_frame(context):
            why = (
                context.uncounted.reason
                if context.uncounted and family.has_grids
                else "it is not one that vllint knows"
            )
            raise VllintError(f"--boxes-from can't convert to the frame of {family.name}: {why}")
        if frame.scale and frame.scale == family.box_scale:
            raise VllintError(f"{family.name} reads boxes in {frame} already, so there is nothing to convert")
        if FRAME not in session.rules:
            raise VllintError(f"--boxes-from reports the rows that it declines as {FRAME}, so that rule must be on")
        if settings.boxes_from == "resized" and family.box_scale:
            origins = {one.setting: one.source for one in plan.resolver.origins(source.path)}
            limits = [name for name in ("min_pixels", "max_pixels") if getattr(settings, name)]
            if any(not origins.get(name, "").startswith("--") for name in limits):
                raise VllintError("a config sets the new pixel limits, so name the old ones: --boxes-from resized:MAX")
        notice = f"converting boxes that are in {frame}; the model reads {described(context)}"
        plan.notices += [notice] * (notice not in plan.notices)


class RowConverter:
    def __init__(self, linter: Linter) -> None:
        self._linter, self._context = linter, linter.context
        self._source = source_frame(linter.context)
        self._seen: list[Seen] = []
        self._traits: set[str] = set()
        self._marks: tuple[bytes, bytes] | None = None

    def __call__(self, before: Attempt) -> Attempt | DraftFinding | None:
        """Takes the row after any repairs. Gives why it is declined, or None if nothing changes."""
        if (row := before.outcome.row) is None:
            return None
        members = list(map(self._converted, members_of(row)))
        for index, member in enumerate(members):
            if isinstance(member, DraftFinding):
                return member._replace(field=in_member(index, member.field)) if type(row) is PackedRow else member
        if all(new is old.value for new, old in zip(members, members_of(row), strict=True)):
            return None
        value: Any = Pack(members) if type(row) is PackedRow else members[0]
        outcome = self._linter.lint(measure(read(value, self._context), self._context))
        self._marks = self._mark([one.value for one in members_of(row)]), self._mark(members)
        return Attempt(value, outcome, [*before.notes, f"boxes converted from {self._source.name}"])

    def take_note(self) -> Note | None:
        """Of the last row."""
        note = Note(self._seen, self._traits, self._marks)
        self._seen, self._traits, self._marks = [], set(), None
        return note if note.traits else None

    def _mark(self, members: list[Any]) -> bytes:
        texts = sorted(repr(text) for member in members for text in converting.texts_with_numbers(member))
        return history.mark_of("".join(texts), self._seen)

    def _converted(self, row: AnyRow) -> Row | DraftFinding:
        if not isinstance(row, ChatRow):
            texts = [one for one in (row.sample.tokens, row.sample.response) if isinstance(one, str)]
            if any(next(shapes_in(text), None) for text in texts):
                self._traits.add(_MARKED)
                return declined("the row is rendered for a model already", row.sample.key)
            self._traits.update([] if texts else ["tokens"])
            return row.value
        boxes, has_unmarked = converting.find(row)
        traits = {
            _MARKED: bool(boxes),
            "unmarked": has_unmarked and bool(row.items),
            "column": converting.has_box_column(row),
            "objects": has_objects(row),
        }
        self._traits.update(name for name, holds in traits.items() if holds)
        self._seen += seen(boxes, self._context)
        try:
            return converting.converted(row.value, boxes, self._source, self._context)
        except converting.UnconvertibleError as error:
            return declined(str(error), dotted(error.at))


def declined(reason: str, field: str | None = None) -> DraftFinding:
    message = f"the row's boxes were not converted: {reason}"
    return DraftFinding(message, field, rule=FRAME, warning=True, remedy=_REMEDY, declined=reason)


def with_old_escapes(old: bytes, new: bytes) -> bytes:
    r"""JSON in which only numbers differ, as it was saved: encoding a string anew would turn <\/box> into </box>."""
    numbers = (match[1] for match in _ESCAPE_OR_NUMBER.finditer(new) if match[1])
    spliced = _ESCAPE_OR_NUMBER.sub(lambda match: next(numbers, b"") if match[1] else match[0], old)
    return spliced if spliced != new and json_text.parse(spliced) == json_text.parse(new) else new


def review(scan: "Scan") -> list[str]:
    """Refuses data that is converted already. Gives notices of what was left as it is."""
    traits: Counter[str] = Counter()
    written = cache(history.written_by)
    whole, places = Evidence(), defaultdict[str, list[str]](list)
    for file in scan.files:
        evidence = Evidence()
        for row, line, (boxes, own, _) in file.entries(BOXES):
            traits.update(own)
            for name in (name for name in own if traits[name] <= _MOST_PLACES):
                places[name].append(location(file.source.path, row, line))
            for one in (evidence, whole) if boxes else ():
                one.add(boxes)
        _refuse_converted(evidence, file.source.path, scan)
        marks = [before for before, _ in _marks(file)]
        if marks and 2 * len(written(_conversion(file.context)).intersection(marks)) > len(set(marks)):
            raise VllintError(
                f"nothing was written: the boxes in {file.source.path} are the result of this same conversion, "
                "and converting twice would spoil them"
            )
    _refuse_converted(whole, "these files", scan)
    notices = [
        f"left as they are, in {counted(traits[name], 'row')}: {what}; see {', '.join(places[name])}"
        for name, what in _LEFT.items()
        if traits[name]
    ]
    return notices + ["found no box or point to convert"] * (not traits[_MARKED])


def remember(scan: "Scan") -> None:
    """Once the result is written."""
    marks = defaultdict[str, list[bytes]](list)
    for file in scan.files:
        marks[_conversion(file.context)] += (after for _, after in _marks(file))
    for conversion, own in marks.items():
        history.remember(conversion, own)


def _marks(file: FileResult) -> list[tuple[bytes, bytes]]:
    return list(islice((note.marks for _, _, note in file.entries(BOXES) if note.marks), _MOST_MARKED))


def _conversion(context: Context) -> str:
    return f"{source_frame(context).name} to {context.family.box_scale or 'resized'}"


def _refuse_converted(evidence: Evidence, name: str, scan: "Scan") -> None:
    if scan.files and (found := is_converted(evidence, source := source_frame(context := scan.files[0].context))):
        target, said = found.better, found.assumed
        why = (
            f"{said.count - said.within:,} of {said.count:,} lie outside {source}"
            if said.within < target.within
            else f"they fill that frame, and only the top left {said.reach[0]:.0%} by {said.reach[1]:.0%} of {source}"
        )
        raise VllintError(
            f"nothing was written: the boxes in {name} already fit this model's frame, {described(context)}, "
            f"and converting twice would spoil them; {why}"
        )
