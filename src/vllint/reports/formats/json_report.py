"""The JSON report. Fields are added over time, and never renamed or removed."""

import json
from typing import Any, TextIO

from vllint.core.secrets import without_secrets
from vllint.reports.report import Report

SCHEMA = 1


def write(report: Report, out: TextIO) -> None:
    out.write(f'{{"schema": {SCHEMA},\n "summary": {_dumps(report.summary)},\n "findings": [')
    for index, finding in enumerate(report.findings):
        out.write(f"{',' if index else ''}\n  {_dumps(finding.to_dict())}")
    out.write("]}\n")


def _dumps(value: Any) -> str:
    """The same JSON, in which a CI runner sees no ##[command]."""
    return json.dumps(without_secrets(value)).replace("##", "#\\u0023")
