"""The HTML report as a notebook's output. It stands in a frame, so its styles and its script reach nothing else."""

import sys
from html import escape

from vllint.reports.formats import html_report
from vllint.reports.report import Report

MOST_CHARACTERS = 2**19  # a notebook saves each output
_EXAMPLES = (10, 3, 1)  # of each rule: the most that fit
_HOSTS = ("ipykernel", "marimo", "google.colab")
_HEIGHT, _TALL = 420, 720


def is_open() -> bool:
    """Whether Python runs in a notebook. Only then is it worth counting every row's tokens for the figures."""
    return any(host in sys.modules for host in _HOSTS)


def frame(report: Report, text: str, *, with_figures: bool) -> str:
    """The report in an iframe, with as many examples as fit; or else `text`."""
    height = _TALL if report.errors + report.warnings or report.tally.lengths else _HEIGHT
    for examples in _EXAMPLES:
        if len(page := escape(html_report.page(report, examples, with_figures))) <= MOST_CHARACTERS:
            style = f"width:100%;height:{height}px;border:0;resize:vertical"
            return f'<iframe title="vllint report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
    return f"<pre>{escape(text[-MOST_CHARACTERS // 8 :])}</pre>"
