"""Findings as a compiler prints them, with repeats grouped, and then what was and was not checked."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from vllint.findings import Finding, Severity
from vllint.report import Report
from vllint.wording import counted, location, printable

SHOWN_PER_RULE = 5
_PLACES_LISTED = 8
_CODES = {"bold": "1", "dim": "2", "error": "1;31", "warning": "1;33", "good": "1;32", "help": "36"}


class Style(NamedTuple):
    colour: bool = False

    def paint(self, role: str, text: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.colour else text


def write(report: Report, out: TextIO) -> None:
    style = Style(out.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")
    seen: Counter[tuple[str, Severity]] = Counter()
    remedies: dict[str, str] = {}
    further: dict[tuple[str, Severity], list[Finding]] = {}
    for finding in report.findings:
        group = (finding.rule, finding.severity)
        seen[group] += 1
        if report.reporting.show_all or seen[group] <= SHOWN_PER_RULE:
            out.write(_finding(finding, style, with_remedy=remedies.get(finding.rule) != finding.remedy))
            remedies[finding.rule] = finding.remedy
        elif len(further.setdefault(group, [])) < _PLACES_LISTED:
            further[group].append(finding)
    for (rule, severity), findings in further.items():
        more = seen[rule, severity] - SHOWN_PER_RULE
        places = _places(findings) + (", ..." if more > len(findings) else "")
        out.write(f"{style.paint(severity, f'{severity}[{rule}]')}: {more:,} more, at {places}\n")
    if further:
        out.write(style.paint("dim", "--show-all or --format json lists every finding.") + "\n\n")
    if not report.reporting.quiet or (not report.ok and not seen):
        out.writelines(line + "\n" for line in summary_lines(report, style))


def _finding(finding: Finding, style: Style, with_remedy: bool) -> str:
    place = style.paint("bold", location(finding.path, finding.row, finding.line))
    label = style.paint(finding.severity, f"{finding.severity}[{finding.rule}]")
    lines = [f"{place}: {label}: {printable(finding.message)}"]
    if finding.row is not None:
        field = f", {printable(finding.field)}" if finding.field else ""
        lines.append(style.paint("dim", f"  at: row {finding.row}{field}"))
    if with_remedy:
        lines.append(f"  {style.paint('help', 'help:')} {printable(finding.remedy)}")
    return "\n".join(lines) + "\n\n"


def _places(findings: list[Finding]) -> str:
    places, previous = [], None
    for finding in findings:
        short = finding.path == previous and finding.line is not None
        places.append(str(finding.line) if short else location(finding.path, finding.row, finding.line))
        previous = finding.path
    return ", ".join(places)


def summary_lines(report: Report, style: Style = Style()) -> Iterator[str]:  # noqa: B008
    tally = report.tally
    if not report.paths:
        yield "No dataset to check."
        yield from (f"Not checked: the dataset {printable(absent)}." for absent in report.plan.absent)
        yield from [_verdict(report, style)] if report.errors else ()
        return
    if report.plan.origins:
        yield "Settings:"
        for name, value, source in report.plan.origins:
            yield printable(f"  {name} = {_shown(value)}  ({source})")
    media = [counted(number, kind) for kind, number in sorted(tally.media.items())]
    model = printable(report.model) + (" (guessed)" if report.model_guessed else "")
    engine = ", by the real processor" if report.engine == "processor" else ""
    files = f" in {len(report.paths):,} files" if len(report.paths) > 1 else ""
    opened = f" with {' and '.join(media)}" if media else ""
    yield f"Checked {counted(report.rows, 'row')}{opened}{files} against {model}{engine}."
    by_reason: dict[tuple[str, int], list[str]] = {}
    for rule, rows, reason in report.not_checked:
        by_reason.setdefault((reason, rows), []).append(rule)
    for (reason, rows), rules in by_reason.items():
        yield f"Not checked in {counted(rows, 'row')}: {', '.join(rules)} ({printable(reason)})."
    yield from (f"Not checked: the dataset {printable(absent)}." for absent in report.plan.absent)
    if report.dry_run:
        yield from map(printable, _what_was_run(report.dry_run))
    elif report.trainer != "hf":
        yield f"{report.trainer} would train on {tally.trained_rows:,} of {counted(report.rows, 'row')}."
    if report.fixing:
        yield _what_was_fixed(report)
    yield _verdict(report, style)
    gate = report.reporting
    if report.objection and (not report.errors or gate.max_error_rate is not None):
        yield style.paint("error", f"Failed: {report.objection}.")
    elif report.errors and report.ok:
        yield f"Passed: {tally.failing_rows / report.rows:.2%} of the rows fail, within --max-error-rate."


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(f"{item[0]}={item[1]}" if isinstance(item, tuple) else str(item) for item in value) or "none"
    return str(value)


def _what_was_run(run: dict[str, Any]) -> Iterator[str]:
    if run["overridden"]:
        yield f"Overridden for this machine: {', '.join(run['overridden'])}."
    who = f"{run['trainer']} {run['version']}, under " * (run["trainer"] != "hf") + "transformers"
    stepped = f", and {run['stepped_rows']:,} through a training step" if run["stepped_rows"] else ""
    yield f"Ran {counted(run['rows'], 'row')} through {who} {run['transformers']}{stepped}."


def _what_was_fixed(report: Report) -> str:
    tally = report.tally
    moved = f" and quarantined {tally.quarantined_rows:,}" if tally.quarantined_rows else ""
    if report.written:
        return f"Fixed {counted(tally.fixed_rows, 'row')}{moved}; wrote {printable(', '.join(report.written))}."
    return f"Would fix {counted(tally.fixed_rows, 'row')}." if tally.fixed_rows else "Nothing was changed."


def _verdict(report: Report, style: Style) -> str:
    tally = report.tally
    warnings = counted(report.warnings, "warning")
    if report.errors:
        rows = f" in {counted(tally.failing_rows, 'row')}" if tally.failing_rows else ""
        verdict = style.paint("error", f"{counted(report.errors, 'error')}{rows}") + f", {warnings}."
    elif report.unrecognised:
        verdict = style.paint("error", "No row could be checked.")
    else:
        good = "No errors would remain" if tally.fixed_rows and not report.written else "No errors"
        verdict = style.paint("good", good) + (f", {warnings}." if report.warnings else ".")
    if tally.fixable_rows:
        verdict += f" `vllint fix` repairs {counted(tally.fixable_rows, 'row')}."
    if unsafely := tally.unsafely_fixable_rows:
        rows = f"{unsafely:,} more" if tally.fixable_rows or tally.fixed_rows else counted(unsafely, "row")
        verdict += f" `vllint fix --unsafe` repairs {rows}."
    return verdict
