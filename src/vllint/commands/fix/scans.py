"""The scans behind `fix`. Repairs cover every row, even past the trainer's limit on rows."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from vllint.commands.fix import convert_boxes
from vllint.commands.fix.convert_rows import Convert
from vllint.commands.fix.repair_rows import Repair
from vllint.commands.scan.lint_rows import Lint
from vllint.commands.scan.scan import Scan
from vllint.core.findings import Tally
from vllint.core.messages import counted
from vllint.core.settings import Flags
from vllint.engine.plan import Plan, planned
from vllint.engine.plan.job import Part

Runner = Callable[[Plan, Lint], Scan]


def scans_to_fix(plan: Plan, task: Repair, run: Runner) -> tuple[Scan, Scan]:
    """The scan of all rows, which is written, and that of the rows that the trainer loads, which is reported."""
    if converts := isinstance(task, Convert):
        convert_boxes.prepare(plan)
    whole = _of_all_rows(plan, task, run)
    for file in whole.files:
        if file.source.path in plan.eval.untouched and file.tally.flagged_rows:
            but = " but for its boxes" if converts else ""
            plan.notices.append(f"{file.source.path} is an eval set, and is left as it is{but}")
    if converts:
        for file in whole.other_files:
            plan.notices.append(f"the eval set {file.source.path} is no input, so its boxes are not converted")
        plan.notices += convert_boxes.review(whole)
    return whole, _as_trained(plan, whole, run)


def _of_all_rows(plan: Plan, task: Repair, run: Runner) -> Scan:
    """Scan and repair all rows. This is done again if a column turns out to need retyping."""
    parts = [part._replace(most_rows=None) for part in plan.parts]
    while True:
        scan = run(replace(plan, parts=parts), task)
        as_text = {pair for file in scan.files for one in scan.conclusions[file] for pair in one.as_text}
        if as_text <= task.as_text:
            return scan
        task = replace(task, as_text=task.as_text | as_text)


def _as_trained(plan: Plan, whole: Scan, run: Runner) -> Scan:
    """The scan to report: a row that the trainer never loads stops no training, and has no part in the verdict."""
    parts = _limited(plan, whole)
    if all(part.most_rows is None for part in parts):
        return whole
    scan = run(replace(plan, parts=parts), whole.task)
    scan.quarantined = whole.quarantined
    for file, all_rows in zip(scan.files, whole.files, strict=True):
        if whole.quarantined:
            file.tally.unloaded_rows -= all_rows.tally.leaving_rows - file.tally.leaving_rows
    everywhere, loaded = whole.total(), scan.total()
    scan.past_limit = Tally(
        fixed_rows=everywhere.fixed_rows - loaded.fixed_rows,
        quarantined_rows=everywhere.quarantined_rows - loaded.quarantined_rows,
    )
    if (left := everywhere.flagged_rows - loaded.flagged_rows) > 0:
        rules = dict.fromkeys(rule for rule, _ in everywhere.findings - loaded.findings)
        plan.notices.append(
            f"past the trainer's limit on rows, findings remain in {counted(left, 'row')} ({', '.join(rules)})"
        )
    return scan


def note_what_is_left(scan: Scan, config: str, flags: Flags) -> None:
    """Scan the new project: without the quarantined rows, a dataset may be too small, or lack a column."""
    with planned([], replace(flags, values=flags.values | {"train_config": config, "decode": False})) as plan:
        new = Scan(plan)
        for file in new.files:
            for one in new.conclusions[file]:
                if one.row is None and one.finding.severity == "error":
                    scan.about_setup.append(one.finding)
                    scan.about_model.append(one.finding.placed(file.source.path))


def _limited(plan: Plan, whole: Scan) -> list[Part]:
    """The parts under the trainer's limit on rows. For each row that is set aside, a later one moves up."""
    parts = []
    datasets = groupby(zip(plan.inputs, plan.parts, whole.files, strict=True), lambda one: id(one[0].listed))
    for _, group in datasets:
        files = list(group)
        is_reordered = len(files) > 1 and whole.quarantined  # the copies may be listed in another order
        for _, part, file in files:
            most = None if is_reordered else part.most_rows
            if most and whole.quarantined:
                for row, _, flagged in whole.rows(file):
                    most += row is not None and row < most and flagged.leaves
            parts.append(part._replace(most_rows=None if most is not None and most >= file.tally.rows else most))
    return parts
