"""GitHub Actions: annotations on stdout, and a summary for the job's page."""

import os
import re
from itertools import islice
from typing import TextIO

from vllint.core.findings import Finding
from vllint.core.messages import counted, location, printable, row_name
from vllint.reports.formats.summary import Item, summary_lines
from vllint.reports.report import Report

MAX_ANNOTATIONS = 10  # of each level: GitHub shows no more for a step
_MOST_IN_SUMMARY = 50


def write(report: Report, out: TextIO) -> None:
    annotated = 0
    for level in ("error", "warning"):
        findings = (finding for finding in report.findings if finding.severity == level)
        for finding in islice(findings, min(report.tally.count(level), MAX_ANNOTATIONS)):
            out.write(_annotation(report, finding))
            annotated += 1
    notices = [report.verdict.text] if report.verdict.outcome != "trains" and (report.paths or annotated) else []
    notices += _left_out(report, annotated)
    notices += [f"Not checked: {gap.reason}." for gap in report.gaps]
    out.writelines(f"::notice title=vllint::{_data(text)}\n" for text in notices[:MAX_ANNOTATIONS])
    lines = list(summary_lines(report))
    out.writelines(line + "\n" for line in lines)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        shown = list(islice(report.errors_first(), _MOST_IN_SUMMARY))
        with open(path, "a", encoding="utf-8") as summary:
            summary.write(_markdown(report, [*report.own_notices, *lines], shown))
            summary.writelines(f"\n{sentence}\n" for sentence in _left_out(report, len(shown)))


def _annotation(report: Report, finding: Finding) -> str:
    line = "" if finding.line is None else f",line={finding.line}"
    where = f"file={_property(report.repository_path(finding))}{line},title={_property(f'vllint {finding.rule}')}"
    row = "" if finding.row is None else f"{row_name(finding.row, finding.id)}: "
    return f"::{finding.severity} {where}::{_data(row + finding.message)}%0A{_data(finding.remedy)}\n"


def _left_out(report: Report, shown: int) -> list[str]:
    omitted = report.errors + report.warnings - shown
    return [f"{counted(omitted, 'more finding')} not shown; --format json lists them all."] if omitted else []


def _data(text: str) -> str:
    return printable(text).replace("%", "%25")


def _property(text: str) -> str:
    text = text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return printable(text).replace(":", "%3A").replace(",", "%2C")


def _markdown(report: Report, lines: list[str], shown: list[Finding]) -> str:
    parts = [f"## vllint {'passed' if report.ok else 'failed'}\n"]
    parts += [f"{'  ' if isinstance(line, Item) else ''}- {_text(line.strip())}" for line in lines]
    if shown:
        parts.append("\n| Where | Rule | Finding |\n|---|---|---|")
        for one in shown:
            parts.append(f"| {_text(location(one.path, one.row, one.line))} | {one.rule} | {_text(one.message)} |")
    return "\n".join(parts) + "\n"


def _text(text: str) -> str:
    """Escape text with character references, so that nothing in it is Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$@]|:(?=\S)|(?<=www)\.", lambda mark: f"&#{ord(mark[0])};", printable(text))
