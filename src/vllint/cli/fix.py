"""What `vllint fix` does once its flags are checked."""

import sys
from collections.abc import Iterator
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
from vllint.commands.fix.convert_rows import Convert
from vllint.commands.fix.destinations import Destinations
from vllint.commands.fix.repair_rows import Repair
from vllint.commands.fix.scans import as_trained, note_what_is_left, scan_to_fix
from vllint.commands.scan.scan import Scan
from vllint.core.errors import NotWrittenError, VllintError
from vllint.core.messages import printable
from vllint.core.settings import Flags
from vllint.engine.plan import Plan, planned
from vllint.reports.baseline.known import apply_baseline, load_baseline
from vllint.reports.formats import diff, find_reporter
from vllint.reports.report import Report


class FixOptions(NamedTuple):
    """The flags that only `fix` has."""

    output: str | None  # None for --in-place and --diff
    show_diff: bool
    unsafe: bool
    quarantine: str | None
    max_quarantine: float | None
    report: str | None


def run_fix(paths: list[str], flags: Flags, asked: FixOptions) -> int:
    writes_project = not paths and asked.output is not None and not destinations.names_a_file(asked.output)
    flags = replace(flags, rebuilds_cache=writes_project)
    converts = "boxes_from" in flags.values
    if converts and asked.output is None and not asked.show_diff:
        raise VllintError("converting boxes twice does harm, so --boxes-from takes --output, not --in-place")
    with planned(paths, flags) as plan:
        find_reporter(plan.reporting.format)  # all that can be refused is refused before the scan
        to = None
        if asked.show_diff:
            destinations.require_rewritable(plan, in_place=False)
        else:
            to = destinations.plan_destinations(
                plan, asked.output, asked.quarantine, asked.max_quarantine, whole_config=not paths
            )
        check_report_path("--report", asked.report, plan, to.paths if to else ())
        baseline = load_baseline(plan)
        whole, loaded = _scans(plan, asked, converts=converts)

        written = []
        if to is None:
            with output_to(None) as out:
                diff.write(whole, out, on_terminal=out.isatty())
        else:
            written = _write(whole, to)
            if converts:
                convert_boxes.remember(whole)
        project = to.project if to else None
        if project:
            written = [str(asked.output)]  # and not its files, of which there may be thousands
            if whole.quarantined:
                written.append(str(asked.quarantine))
                if project.config and not loaded.total().count("error"):
                    note_what_is_left(loaded, project.config, flags)

        known = apply_baseline(loaded, baseline)
        report = Report(loaded, written, in_place=to is not None and to.in_place, known=known)
        if whole.quarantined:
            report.set_aside = quarantine.summary(whole)
        if project and not loaded.total().count("error"):  # whatever the gate or a baseline excuses
            report.next_step = project.next_step
        elif project and not plan.reporting.quiet:
            could_quarantine = asked.quarantine is None and not loaded.total().whole["error"]
            say(
                "errors remain in the new project"
                + ("; --quarantine sets their rows aside" if could_quarantine else "")
            )
        _show(report, asked)
        return 1 if asked.show_diff and _would_repair_errors(loaded) else exit_status(report)


def _scans(plan: Plan, asked: FixOptions, *, converts: bool) -> tuple[Scan, Scan]:
    """The scan of all rows, which is written, and that of the rows that the trainer loads, which is reported."""
    if converts:
        convert_boxes.prepare(plan)
    task = (Convert if converts else Repair)(
        with_lengths=plan.reporting.format == "html",
        unsafe=asked.unsafe,
        quarantines=asked.quarantine is not None,
        as_diff=asked.show_diff,
    )
    whole = scan_to_fix(plan, task, partial(with_progress, Scan))
    plan.notices += _about_eval_sets(whole, converts=converts)
    if converts:
        plan.notices += convert_boxes.review(whole)
    loaded = as_trained(plan, whole, partial(with_progress, Scan))
    say_notices(loaded)
    require_samples(loaded)  # nothing is written from a file that was not understood
    return whole, loaded


def _show(report: Report, asked: FixOptions) -> None:
    reporter = find_reporter(report.reporting.format)
    if asked.show_diff and asked.report is None:  # stdout is the patch
        reporter(report, sys.stderr)
    else:
        write_report(report, reporter, asked.report)
    if report.next_step and not report.reporting.quiet:
        is_stdout_taken = report.reporting.format != "text" and asked.report in (None, "-")
        with nullcontext(sys.stderr) if is_stdout_taken else output_to(None) as out:
            out.writelines(printable(line) + "\n" for line in report.next_step.lines)


def _write(scan: Scan, to: Destinations) -> list[str]:
    emptied = [file for file in scan.files if to.quarantines and 0 < file.tally.leaving_rows == file.tally.rows]
    if to.project and emptied:
        quarantine.check_allowed(scan, to.max_quarantine)
        rules = ", ".join(quarantine.causes(scan, emptied[0]))
        why = f"every row of {emptied[0].source.path} would be quarantined ({rules})"
        raise NotWrittenError(f"{why}, and a trainer stops at an empty file")
    written = staging.write(scan, to)
    notices = list(destinations.misleading_suffixes(scan, to))
    notices += to.project.notices if to.project else destinations.stranded_media(scan, to)
    say(*notices)
    for file in emptied:
        say(f"every row of {file.source.path} was quarantined, and a trainer stops at an empty file")
    return written


def _about_eval_sets(scan: Scan, *, converts: bool) -> Iterator[str]:
    for file in scan.files:
        if file.source.path in scan.plan.eval.untouched and file.tally.flagged_rows:
            yield f"{file.source.path} is an eval set, and is left as it is{' but for its boxes' if converts else ''}"
    if converts:
        for file in scan.other_files:
            yield f"the eval set {file.source.path} is no input, so its boxes are not converted"


def _would_repair_errors(scan: Scan) -> bool:
    repaired = (flagged for file in scan.files for _, _, flagged in scan.rows(file) if flagged.rewrite)
    return any(finding.severity == "error" for flagged in repaired for finding in flagged.findings)
