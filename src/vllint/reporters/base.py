import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

from vllint.findings import Finding
from vllint.report import Report

_CODES = {"bold": "1", "dim": "2", "error": "1;31", "warning": "1;33", "good": "1;32", "help": "36"}


class Style(NamedTuple):
    colour: bool = False

    def paint(self, role: str, text: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.colour else text


def errors_first(report: Report) -> Iterator[Finding]:
    """For a format with a cap, so that warnings never crowd out an error."""
    for severity in ("error", "warning"):
        if report.tally.count(severity):
            yield from (finding for finding in report.findings if finding.severity == severity)


def repository_path(report: Report, finding: Finding) -> str:
    """The file that a finding is pinned to, from the working directory. A model's go on the first dataset."""
    is_dataset = finding.row is not None or finding.path in report.paths
    path = finding.path if is_dataset else report.paths[0]
    relative = os.path.relpath(path)
    return (path if relative.startswith("..") else relative).replace(os.sep, "/")


Reporter = Callable[[Report, TextIO, Style], None]
