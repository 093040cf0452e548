"""What `vllint fix` does once its flags are checked."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vllint.cli.console import (
    check_report_path,
    exit_status,
    output_to,
    require_samples,
    say,
    say_notices,
    with_progress,
    write_report,
)
from vllint.commands.fix import convert_boxes, destinations, quarantine, staging
from vllint.commands.fix.destinations import Destinations
from vllint.commands.fix.scans import as_trained, note_what_is_left, scan_to_fix
from vllint.commands.scan.lint_rows import Lint
from vllint.commands.scan.scan import Scan
from vllint.core.errors import VllintError
from vllint.core.messages import printable
from vllint.core.settings import Flags
from vllint.engine.plan import planned
from vllint.reports.baseline.known import apply_baseline, load_baseline
from vllint.reports.formats import diff, find_reporter
from vllint.reports.report import Report


class FixOptions(NamedTuple):
    output: str | None  # None for --in-place and --diff
    show_diff: bool
    unsafe: bool
    quarantine: str | None
    max_quarantine: float | None
    report: str | None


def run_fix(paths: list[str], flags: Flags, asked: FixOptions) -> int:
    output, show_diff = asked.output, asked.show_diff
    flags = replace(flags, rebuilds_cache=not paths and output is not None and not destinations.names_a_file(output))
    converts = "boxes_from" in flags.values
    if converts and output is None and not show_diff:
        raise VllintError("converting boxes twice does harm, so --boxes-from takes --output, not --in-place")
    with planned(paths, flags) as plan:
        gate, to = plan.reporting, None
        reporter = find_reporter(gate.format)
        if show_diff:
            destinations.require_rewritable(plan, in_place=False)
        else:
            aside, most = asked.quarantine, asked.max_quarantine
            to = destinations.plan_destinations(plan, output, aside, most, whole_config=not paths)
        check_report_path("--report", asked.report, plan, to.paths if to else ())
        baseline = load_baseline(plan)
        if converts:
            convert_boxes.prepare(plan)
        task = Lint(
            "diff" if show_diff else "data",
            asked.unsafe,
            with_lengths=gate.format == "html",
            converts_boxes=converts,
            quarantines=asked.quarantine is not None,
        )
        whole = scan_to_fix(plan, task, partial(with_progress, Scan))
        plan.notices += _about_eval_sets(whole)
        if converts:
            plan.notices += convert_boxes.review(whole)
        run = as_trained(plan, whole, partial(with_progress, Scan))
        say_notices(run)
        require_samples(run)  # nothing is written from a file that was not understood
        if to is None:
            with output_to(None) as out:
                diff.write(whole, out, on_terminal=out.isatty())
        written = _write(whole, to) if to else []
        if to and converts:
            convert_boxes.remember(whole)
        if to and to.project:  # it may have thousands of shards
            written = [str(output), *[str(asked.quarantine)] * run.quarantined]
            if to.project.config and run.total().quarantined_rows and not run.total().count("error"):
                note_what_is_left(run, to.project.config, flags)
        report = Report(run, written, in_place=to is not None and to.in_place, known=apply_baseline(run, baseline))
        report.set_aside = quarantine.summary(whole) if whole.quarantined else None
        project = to and to.project
        if project and not run.total().count("error"):  # whatever the gate or a baseline excuses
            report.next_step = project.next_step
        elif project and not gate.quiet:
            is_of_rows = asked.quarantine is None and not run.total().whole["error"]
            say("errors remain in the new project" + "; --quarantine sets their rows aside" * is_of_rows)
        if show_diff and asked.report is None:  # stdout is the patch
            reporter(report, sys.stderr)
        else:
            write_report(report, reporter, asked.report)
        if report.next_step and not gate.quiet:
            is_taken = gate.format != "text" and asked.report in (None, "-")
            with nullcontext(sys.stderr) if is_taken else output_to(None) as out:
                out.writelines(printable(line) + "\n" for line in report.next_step.lines)
        return 1 if show_diff and _would_mend_errors(run) else exit_status(report)


def _write(run: Scan, to: Destinations) -> list[str]:
    if to.project and to.quarantines:
        quarantine.check_allowed(run, to.max_quarantine)
        for file in run.files:
            if 0 < file.tally.leaving_rows == file.tally.rows:
                rules = ", ".join(quarantine.causes(run, file))
                why = f"every row of {file.source.path} would be quarantined ({rules})"
                raise VllintError(f"nothing was written: {why}, and a trainer stops at an empty file")
    written = staging.write(run, to)
    own = to.project.notices if to.project else destinations.stranded_media(run, to)
    emptied = (one for one in run.files if to.quarantines and 0 < one.tally.leaving_rows == one.tally.rows)
    empty = [f"every row of {one.source.path} was quarantined, and a trainer stops at an empty file" for one in emptied]
    for notice in (*destinations.misleading_suffixes(run, to), *own, *empty):
        say(notice)
    return written


def _about_eval_sets(run: Scan) -> list[str]:
    converts, notices = run.task.converts_boxes, []
    for file in run.files:
        if file.source.path in run.plan.eval.untouched and file.tally.flagged_rows:
            notices.append(f"{file.source.path} is an eval set, and is left as it is" + " but for its boxes" * converts)
    for file in run.other_files if converts else ():
        notices.append(f"the eval set {file.source.path} is no input, so its boxes are not converted")
    return notices


def _would_mend_errors(run: Scan) -> bool:
    repaired = (flagged for file in run.files for _, _, flagged in run.rows(file) if flagged.rewrite)
    return any(finding.severity == "error" for flagged in repaired for finding in flagged.findings)
