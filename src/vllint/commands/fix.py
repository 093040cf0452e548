"""The scan behind `fix`. It is run again where its result moves rows under a limit, or retypes a column."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import count, groupby

from vllint.commands.lint_rows import Lint
from vllint.commands.scan import Scan
from vllint.plan import Plan, planned
from vllint.plan.job import Part
from vllint.settings import Flags

_EXACT_ROUNDS = 6


def scan_to_fix(plan: Plan, task: Lint, quarantines: bool, run: Callable[[Plan, Lint], Scan]) -> Scan:
    limits = [part.most_rows for part in plan.parts]
    for number in count(1):
        scan = run(plan, task)
        parts = _moved_up(scan, limits, number < _EXACT_ROUNDS) if quarantines else plan.parts
        as_text = {pair for file in scan.files for one in scan.conclusions(file) for pair in one.as_text}
        if parts == plan.parts and as_text <= task.as_text:
            break
        task = replace(task, as_text=task.as_text | as_text)
        plan = replace(plan, parts=parts, scratch=tempfile.mkdtemp(dir=plan.scratch))
    return scan


def note_what_is_left(scan: Scan, config: str, flags: Flags) -> None:
    """Without the rows that were set aside, a dataset may be too small, or lack a column that its config names."""
    with planned([], replace(flags, values=flags.values | {"train_config": config, "decode": False})) as plan:
        new = Scan(plan)
        for file in new.files:
            for one in new.conclusions(file):
                if one.row is None and one.finding.severity == "error":
                    scan.about_setup.append(one.finding)
                    scan.about_model.append(one.finding.placed(file.source.path))


def _moved_up(scan: Scan, limits: list[int | None], is_exact: bool) -> list[Part]:
    """For each row that is set aside, one from past the trainer's limit on rows takes its place, and is checked too."""
    plan, parts = scan.plan, list(scan.plan.parts)
    for _, group in groupby(range(len(parts)), lambda index: id(plan.inputs[index].listed)):
        first, *others = indexes = list(group)
        tallies = [scan.files[index].tally for index in indexes]
        if not any(tally.unloaded_rows for tally in tallies):
            continue
        if is_exact and not others:
            parts[first] = parts[first]._replace(most_rows=(limits[first] or 0) + tallies[0].leaving_rows)
        else:  # the copies of a folder's files may be listed in another order, so any row may come first
            for index in indexes:
                parts[index] = parts[index]._replace(most_rows=None)
    return parts
