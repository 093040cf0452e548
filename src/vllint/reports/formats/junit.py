"""JUnit XML: a case for each finding, a skipped one for each gap, and a passing one for each clean rule."""

from collections.abc import Iterator
from html import escape
from itertools import islice
from typing import TextIO

from vllint.core.messages import counted, location, printable, row_name
from vllint.reports.report import Report

MAX_CASES = 10_000
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def write(report: Report, out: TextIO) -> None:
    cases = list(_cases(report))
    totals = {name: sum(outcome == tag for outcome, _ in cases) for name, tag in _TOTALS.items()}
    counts = f'tests="{len(cases)}" ' + " ".join(f'{name}="{number}"' for name, number in totals.items())
    out.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="vllint" {counts}>\n')
    out.write(f' <testsuite name="vllint" {counts}>\n')
    out.writelines(f"  {text}\n" for _, text in cases)
    said = "\n".join(map(_text, (*report.own_notices, report.verdict.text)))
    out.write(f"  <system-out>{said}</system-out>\n")
    out.write(" </testsuite>\n</testsuites>\n")


def _cases(report: Report) -> Iterator[tuple[str, str]]:
    for finding in islice(report.errors_first(), MAX_CASES):
        fails = finding.severity == "error" or report.reporting.fail_on == "warning"
        name = " ".join(filter(None, (finding.rule, location(finding.path, finding.row, finding.line), finding.field)))
        row = "" if finding.row is None or finding.id is None else f"{row_name(finding.row, finding.id)}: "
        detail = f"{finding.severity}: {row}{finding.message}. {finding.remedy}"
        yield _case(finding.path, name, "failure" if fails else "system-out", finding.message, detail)
    if (omitted := report.errors + report.warnings - MAX_CASES) > 0:
        yield _case("vllint", "findings left out", "skipped", f"{counted(omitted, 'more finding')} not shown")
    for rule, _, reason in report.gaps:
        yield _case("vllint", f"{rule}: {reason}", "skipped", f"not checked: {reason}")
    for rule, rows, reason in report.unchecked_rows():
        yield _case("vllint", f"{rule}: {reason}", "skipped", f"not checked in {counted(rows, 'row')}: {reason}")
    touched = {rule for rule, *_ in (*report.tally.findings, *report.tally.unchecked, *report.gaps)}
    if not report.unrecognised:
        yield from (_case("vllint", rule) for rule in report.rules if rule not in touched)
    for why in report.unrecognised:
        yield _case("vllint", why, "error", why)
    if report.incomplete:
        yield _case("vllint", "gate", "error", report.incomplete)
    elif report.objection and not report.errors and report.reporting.strict:
        yield _case("vllint", "gate", "failure", report.objection)


def _case(group: str, name: str, outcome: str = "", message: str = "", detail: str = "") -> tuple[str, str]:
    attribute = "" if outcome == "system-out" else f' message="{_text(message)}"'
    inner = f"<{outcome}{attribute}>{_text(detail)}</{outcome}>" if outcome else ""
    return outcome, f'<testcase classname="{_text(group)}" name="{_text(name)}">{inner}</testcase>'


def _text(text: str) -> str:
    """Escape text. XML 1.0 has no way to write most control characters, so they are spelled out."""
    return escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()
