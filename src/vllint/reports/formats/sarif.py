"""SARIF 2.1.0, within the limits of GitHub's code scanning."""

import json
import os
import textwrap
from collections import Counter
from hashlib import blake2b
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from vllint.core.findings import Finding
from vllint.core.messages import counted, printable, row_name
from vllint.core.version import __version__
from vllint.reports.report import Report
from vllint.rules import RULES

MAX_RESULTS = 25_000
MAX_DESCRIPTION = 1024  # characters
MAX_BYTES = 9_500_000  # of results; with the rest, the file stays under 10 MB even before gzip


def write(report: Report, out: TextIO) -> None:
    results: list[str] = []
    size = 0
    repeats: Counter[str] = Counter()
    for finding in report.errors_first():
        result = json.dumps(_result(report, finding, repeats), separators=(",", ":"))
        if len(results) == MAX_RESULTS or (size := size + len(result) + 2) > MAX_BYTES:
            break
        results.append(result)
    omitted = report.errors + report.warnings - len(results)
    notes = [("warning", f"{counted(omitted, 'finding')} left out, to stay within GitHub's limits")] if omitted else []
    for rule, rows, why in report.unchecked_rows():
        notes.append(("note", f"{rule} was not checked in {counted(rows, 'row')}: {why}"))
    notes += [("warning", f"not checked: {gap.reason}") for gap in report.gaps]
    failures = [*report.unrecognised, *filter(None, [report.incomplete])]
    notes += [("error", why) for why in failures]
    notes += [("note", text) for text in (*report.own_notices, report.verdict.text)]
    notifications = [{"level": level, "message": _message(text)} for level, text in notes]
    counts = {"rows": report.rows, "errors": report.errors, "warnings": report.warnings, "omitted": omitted}
    run = {
        "tool": {"driver": {"name": "vllint", "version": __version__, "rules": [_rule(name) for name in report.rules]}},
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": notifications}],
        "properties": counts | {"verdict": report.verdict.outcome},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    out.write(f'{{"$schema": "{schema}", "version": "2.1.0", "runs": [{json.dumps(run)[:-1]}, "results": [\n')
    out.write(",\n".join(results) + "\n]}]}\n")


def _rule(name: str) -> dict[str, Any]:
    rule = RULES[name]
    return {
        "id": name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": textwrap.shorten(rule.doc or rule.summary, MAX_DESCRIPTION, placeholder=" ...")},
        "help": {"text": f"{' '.join(rule.doc.split())} {rule.remedy}"},
        "defaultConfiguration": {"level": rule.severity},
    }


def _message(text: str) -> dict[str, str]:
    """Escape a message. In SARIF, [text](target) is a link even in plain text, and {0} is a placeholder."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text}


def _result(report: Report, finding: Finding, repeats: Counter[str]) -> dict[str, Any]:
    path = report.repository_path(finding)
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(path, errors="replace")
    identity = blake2b(f"{uri}\0{finding.fingerprint}".encode(), digest_size=12).hexdigest()
    repeats[identity] += 1
    row = "" if finding.row is None else f"{row_name(finding.row, finding.id)}: "
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line or 1}}
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(row + finding.message),
        "locations": [{"physicalLocation": place}],
        # The one key that GitHub matches alerts by.
        "partialFingerprints": {"primaryLocationLineHash": f"{identity}:{repeats[identity]}"},
    }
