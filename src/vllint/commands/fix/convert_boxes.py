"""The checks round `fix --boxes-from`: before any row is read, and before anything is written."""

from collections import Counter, defaultdict
from functools import cache
from itertools import islice

from vllint.commands.fix.convert_rows import BOXES, Holding
from vllint.commands.scan.scan import Scan
from vllint.core.errors import NotWrittenError, VllintError
from vllint.core.messages import counted, location
from vllint.engine.execution.file_result import FileResult
from vllint.engine.plan import Plan
from vllint.engine.plan.job import session_for
from vllint.measure.row import Context
from vllint.rules import FRAME
from vllint.rules.boxes import history
from vllint.rules.boxes.frames import described, has_known_frame, source_frame
from vllint.rules.boxes.judging import Evidence, is_converted

_MOST_PLACES = 5
_MOST_MARKED = 256  # rows of a file
_LEFT: dict[Holding, str] = {
    "unmarked": "numbers that look like a box or a point but follow no known key or tag",
    "column": "a column of boxes, which no model reads",
    "objects": "ms-swift's `objects`, which it converts itself",
    "tokens": "token ids",
}


def prepare(plan: Plan) -> None:
    """Raise if the conversion can't be made, and note what it will do."""
    if left_out := [*plan.unread, *plan.excluded, *(refusal.subject for refusal in plan.refusals)]:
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
        if not family.box_scale and (option := session.linter(source).unknown_options.about_sizes):
            raise VllintError(f"--boxes-from can't convert: the model's frame rests on `{option}`, which is not known")
        if not has_known_frame(context):
            why = "it is not one that vllint knows"
            if context.uncounted and family.has_grids:
                why = context.uncounted.reason
            raise VllintError(f"--boxes-from can't convert to the frame of {family.name}: {why}")
        if frame.scale and frame.scale == family.box_scale:
            raise VllintError(f"{family.name} reads boxes in {frame} already, so there is nothing to convert")
        if FRAME not in session.rules:
            raise VllintError(f"--boxes-from reports the rows that it declines as {FRAME}, so that rule must be on")
        if settings.boxes_from == "resized" and family.box_scale:
            limits = [name for name in ("min_pixels", "max_pixels") if getattr(settings, name)]
            if not all(map(plan.resolver.is_flag, limits)):
                raise VllintError("a config sets the new pixel limits, so name the old ones: --boxes-from resized:MAX")
        notice = f"converting boxes that are in {frame}; the model reads {described(context)}"
        if notice not in plan.notices:
            plan.notices.append(notice)


def review(scan: Scan) -> list[str]:
    """Raise if the data is converted already. Returns notices about what was left as it is."""
    rows_holding: Counter[Holding] = Counter()
    places = defaultdict[Holding, list[str]](list)
    written_by, of_all_files = cache(history.written_by), Evidence()
    for file in scan.files:
        of_file = Evidence()
        for row, line, note in file.entries(BOXES):
            rows_holding.update(note.holds)
            for name in note.holds:
                if rows_holding[name] <= _MOST_PLACES:
                    places[name].append(location(file.source.path, row, line))
            if note.boxes:
                of_file.add(note.boxes)
                of_all_files.add(note.boxes)
        _refuse_converted(of_file, file.source.path, scan)
        marks = {before for before, _ in _marks(file)}
        if 2 * len(marks & written_by(_conversion(file.context))) > len(marks):
            raise NotWrittenError(
                f"the boxes in {file.source.path} are the result of this same conversion, "
                "and converting twice would spoil them"
            )
    _refuse_converted(of_all_files, "these files", scan)
    notices = [
        f"left as they are, in {counted(rows_holding[name], 'row')}: {what}; see {', '.join(places[name])}"
        for name, what in _LEFT.items()
        if rows_holding[name]
    ]
    if not rows_holding["boxes"]:
        notices.append("found no box or point to convert")
    return notices


def remember(scan: Scan) -> None:
    """Record the rows that were written, so that the same conversion refuses them."""
    marks = defaultdict[str, list[bytes]](list)
    for file in scan.files:
        marks[_conversion(file.context)] += (after for _, after in _marks(file))
    for conversion, written in marks.items():
        history.remember(conversion, written)


def _marks(file: FileResult) -> list[list[bytes]]:
    return list(islice((note.marks for _, _, note in file.entries(BOXES) if note.marks), _MOST_MARKED))


def _conversion(context: Context) -> str:
    return f"{source_frame(context).name} to {context.family.box_scale or 'resized'}"


def _refuse_converted(evidence: Evidence, name: str, scan: Scan) -> None:
    if not scan.files:
        return
    context = scan.files[0].context
    source = source_frame(context)
    if (judgement := is_converted(evidence, source)) is None:
        return
    said = judgement.assumed
    if said.within < judgement.better.within:
        why = f"{said.count - said.within:,} of {said.count:,} lie outside {source}"
    else:
        why = f"they fill that frame, and only the top left {said.reach[0]:.0%} by {said.reach[1]:.0%} of {source}"
    raise NotWrittenError(
        f"the boxes in {name} already fit this model's frame, {described(context)}, "
        f"and converting twice would spoil them; {why}"
    )
