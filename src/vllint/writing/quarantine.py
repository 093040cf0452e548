"""Rows that still have errors or that a rule sets aside, moved out unchanged, with the reasons in a file beside."""

import json
import os
from collections import Counter
from contextlib import suppress
from typing import BinaryIO

from vllint.commands.scan import Scan
from vllint.errors import VllintError
from vllint.rules import RULES
from vllint.runner.file_result import FileResult
from vllint.wording import counted
from vllint.writing.atomic import REASONS_SUFFIX

DEFAULT_SHARE = 0.2
SMALL_FILE = 50  # rows; below it, a few bad ones are a large share
_FEW = 5
REASONS_SCHEMA = 1


def paths(quarantine: str) -> list[str]:
    """Of the rows, and of their reasons."""
    return [quarantine, quarantine + REASONS_SUFFIX]


def check_allowed(scan: Scan, share: float | None) -> None:
    """Rows may be failing only because a setting is wrong, or a media folder is not mounted."""
    for finding in scan:
        if finding.row is None and finding.severity == "error":
            stands = f"{finding.rule} stands ({finding.message})"
            raise VllintError(f"nothing was written: --quarantine refuses while {stands}")
    for file in scan.files:
        failing, rows = file.tally.leaving_rows, file.tally.rows
        exempt = share is None and rows < SMALL_FILE and (failing < rows or rows < _FEW)
        limit = DEFAULT_SHARE if share is None else share
        if failing > limit * rows + 1e-9 and not exempt:
            raise VllintError(
                f"nothing was written: {failing:,} of {counted(rows, 'row')} in {file.source.path} would be "
                f"quarantined, mostly for {causes(scan, file)[0]}; that is above "
                f"--max-quarantine {limit:.0%}"
            )


def causes(scan: Scan, file: FileResult) -> list[str]:
    """The rules for which the file's rows would go, the commonest first."""
    rules: Counter[str] = Counter()
    for flagged in (flagged for _, _, flagged in scan.rows(file) if flagged.leaves):
        errors = [one.rule for one in flagged.standing if not one.warning]
        rules.update(errors or [one.rule for one in flagged.standing if RULES[one.rule].sets_aside or one.declined])
    return [rule for rule, _ in rules.most_common()]


def check_free(quarantine: str) -> None:
    for path in paths(quarantine):
        with suppress(FileNotFoundError):  # any other failure says nothing of whether it exists
            if os.path.getsize(path):
                raise VllintError(f"nothing was written: {path} exists; move it, or name another --quarantine file")


def write_reasons(scan: Scan, files: list[FileResult], output: BinaryIO) -> None:
    """One line for each quarantined row, in the same order."""
    for file in files:
        for row, line, flagged in scan.rows(file):
            if flagged.leaves:
                findings = [
                    {"rule": one.rule, "severity": one.severity, "field": one.field, "message": one.message}
                    for one in flagged.standing
                ]
                place = {"path": file.source.path, "row": row, "line": line}
                output.write(json.dumps({"schema": REASONS_SCHEMA, **place, "findings": findings}).encode() + b"\n")
