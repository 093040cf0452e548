"""GitHub Actions: annotations on stdout, and a summary for the job's page."""

import os
import re
from itertools import islice
from typing import TextIO

from vllint.findings import Finding
from vllint.report import Report
from vllint.reporters.text import summary_lines
from vllint.wording import counted, location, printable

MAX_ANNOTATIONS = 50  # GitHub keeps no more for a job


def write(report: Report, out: TextIO) -> None:
    shown = list(islice(report.errors_first(), MAX_ANNOTATIONS))
    omitted = report.errors + report.warnings - len(shown)
    cut = f"{counted(omitted, 'more finding')} not shown; --format json lists them all."
    for finding in shown:
        line = "" if finding.line is None else f",line={finding.line}"
        where = f"file={_property(report.repository_path(finding))}{line},title={_property(f'vllint {finding.rule}')}"
        row = "" if finding.row is None else f"row {finding.row}: "
        out.write(f"::{finding.severity} {where}::{_data(row + finding.message)}%0A{_data(finding.remedy)}\n")
    if omitted:
        out.write(f"::notice title=vllint::{cut}\n")
    lines = list(summary_lines(report))
    # The runner also obeys its older form, ##[command], anywhere in a line.
    out.writelines(line.replace("##[", "## [") + "\n" for line in lines)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(path, "a", encoding="utf-8") as summary:
            summary.write(_markdown(report, lines, shown) + (f"\n{cut}\n" if omitted else ""))


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("##[", "## [")


def _property(text: str) -> str:
    text = text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return printable(text).replace(":", "%3A").replace(",", "%2C").replace("##[", "## [")


def _markdown(report: Report, lines: list[str], shown: list[Finding]) -> str:
    parts = [f"## vllint {'passed' if report.ok else 'failed'}\n", *(f"- {_text(line.strip())}" for line in lines)]
    if shown:
        parts.append("\n| Rule | Severity | Findings |\n|---|---|--:|")
        for (rule, severity), number in report.tally.findings.most_common():
            parts.append(f"| {rule} | {severity} | {number:,} |")
        parts.append("\n| Where | Rule | Finding |\n|---|---|---|")
        for one in shown:
            parts.append(f"| {_text(location(one.path, one.row, one.line))} | {one.rule} | {_text(one.message)} |")
    return "\n".join(parts) + "\n"


def _text(text: str) -> str:
    """As character references, so that nothing in it is Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$@]|:(?=\S)|(?<=www)\.", lambda mark: f"&#{ord(mark[0])};", printable(text))
