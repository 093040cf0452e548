"""A Report as text for people or for programs. Reporters stream, so findings never pile up in memory."""

from collections.abc import Callable
from importlib import import_module
from typing import TextIO

from vllint.core.errors import VllintError
from vllint.core.messages import suggestion
from vllint.reports.report import Report

# Each module has a `write`. Only the one that is asked for is imported.
REPORTERS = {
    "text": "text",
    "json": "json_report",
    "sarif": "sarif",
    "github": "github",
    "junit": "junit",
    "html": "html_report",
}


def find_reporter(name: str) -> Callable[[Report, TextIO], None]:
    if name not in REPORTERS:
        raise VllintError(f"unknown format {name!r}{suggestion(name, REPORTERS)}; choose {', '.join(REPORTERS)}")
    write: Callable[[Report, TextIO], None] = import_module(f"{__name__}.{REPORTERS[name]}").write
    return write
