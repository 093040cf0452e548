"""The JSON report. Fields are added over time, and never renamed or removed."""

import json
from typing import Any, TextIO

from vllint.report import Report
from vllint.reporters.base import Style

SCHEMA = 1


def summary(report: Report) -> dict[str, Any]:
    tally = report.tally
    fields: dict[str, Any] = {
        "rows": report.rows,
        "errors": report.errors,
        "warnings": report.warnings,
        "not_checked": [entry._asdict() for entry in report.not_checked],
        "trained_rows": tally.trained_rows,
        "failing_rows": tally.failing_rows,
        "fixable_rows": tally.fixable_rows,
        "model": report.model,
        "model_guessed": report.model_guessed,
        "engine": report.engine,
        "trainer": report.trainer,
    }
    if report.fixing:
        fields |= {"fixed_rows": tally.fixed_rows, "quarantined_rows": tally.quarantined_rows}
    return fields


def write(report: Report, out: TextIO, style: Style) -> None:
    out.write(f'{{"schema": {SCHEMA},\n "summary": {json.dumps(summary(report))},\n "findings": [')
    for index, finding in enumerate(report.findings):
        out.write(f"{',' if index else ''}\n  {json.dumps(finding._asdict())}")
    out.write("]}\n")
