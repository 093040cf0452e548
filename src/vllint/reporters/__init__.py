"""A Report as text for people or for programs. Reporters stream, so findings never pile up in memory."""

from vllint.errors import VllintError
from vllint.reporters import github, html_report, json_report, junit, sarif, text
from vllint.reporters.base import Reporter
from vllint.wording import suggestion

REPORTERS: dict[str, Reporter] = {
    "text": text.write,
    "json": json_report.write,
    "sarif": sarif.write,
    "github": github.write,
    "junit": junit.write,
    "html": html_report.write,
}


def find_reporter(name: str) -> Reporter:
    if name not in REPORTERS:
        raise VllintError(f"unknown format {name!r}{suggestion(name, REPORTERS)}; choose {', '.join(REPORTERS)}")
    return REPORTERS[name]
