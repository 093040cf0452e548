"""The JSON report. Fields are added over time, and never renamed or removed."""

import json
from typing import TextIO

from vllint.report import Report

SCHEMA = 1


def write(report: Report, out: TextIO) -> None:
    out.write(f'{{"schema": {SCHEMA},\n "summary": {json.dumps(report.summary)},\n "findings": [')
    for index, finding in enumerate(report.findings):
        out.write(f"{',' if index else ''}\n  {json.dumps(finding._asdict())}")
    out.write("]}\n")
