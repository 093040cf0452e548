"""The plan of `stats` in HTML: as a page of its own, and within the report of a scan."""

from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources
from typing import TextIO

from vllint.commands.stats.statistics import Statistics
from vllint.core.messages import printable
from vllint.core.version import __version__
from vllint.reports.formats import epoch_report, html_figures, html_report, stats_report
from vllint.reports.formats.epoch_report import Table, percent
from vllint.reports.report import Report

_STYLE = (
    "<style>.figures{overflow-x:auto;margin:12px 0}"
    ".figures table{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    ".figures caption{text-align:left;font-weight:600;white-space:nowrap}"
    ".figures th,.figures td{padding:3px 0 3px 20px;border-bottom:1px solid var(--line);text-align:right;"
    "white-space:nowrap}.figures th{color:var(--faint);font-weight:400}"
    ".figures th:first-child{padding-left:0;text-align:left}</style>"
)


def write_stats(statistics: Statistics, out: TextIO) -> None:
    sheet = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    title, *notes = stats_report.opening_lines(statistics)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vllint stats</title><style>{sheet}</style>{_STYLE}</head><body><main>",
        f"<h1>{_text(title)}</h1>{_listed(notes)}",
    ]
    if statistics.lengths:
        parts += ["<h2>Row lengths</h2>", html_figures.length_plot(statistics.lengths, statistics.max_length)]
        parts += _section(statistics)
    out.write(_joined([*parts, f"<footer>vllint {__version__}</footer></main></body></html>\n"]))


def write_scan(report: Report, out: TextIO, statistics: Statistics) -> None:
    """The plan goes after the findings. Data is escaped, so the page's own tags are the only ones in it."""
    page = html_report.page(report)
    if statistics.lengths:
        before, footer, after = page.replace("</head>", f"{_STYLE}</head>", 1).rpartition("<footer>")
        page = f"{before}{_joined(_section(statistics))}\n{footer}{after}"
    out.write(page)


def _section(statistics: Statistics) -> Iterator[str]:
    yield "<h2>Plan</h2>"
    yield _table(epoch_report.epoch_table(statistics))
    yield _listed(epoch_report.epoch_sentences(statistics))
    if table := epoch_report.tokens_table(statistics):
        # A page has room for each choice's share of rows too.
        limits = (candidate.max_length for candidate in statistics.candidates())
        fits = (percent(choice.fit) for choice in statistics.epoch.limits.choices(limits))
        rows = [[name, *(f"{cell} ({next(fits)}%)" for cell in cells)] for name, *cells in table.rows]
        yield _table(Table(f"{table.title}, and the rows that fit", table.head, rows))
    sentences = list(epoch_report.advice_sentences(statistics))
    yield from (f"<p>{_text(sentence)}</p>" for sentence in sentences[:-1])
    yield from (f"<p><b>{_text(sentence)}</b></p>" for sentence in sentences[-1:])


def _table(table: Table) -> str:
    head = "".join(f'<th scope="col">{_text(cell)}</th>' for cell in table.head)
    rows = "".join(
        f'<tr><th scope="row">{_text(name)}</th>{"".join(f"<td>{_text(cell)}</td>" for cell in cells)}</tr>'
        for name, *cells in table.rows
    )
    return f'<div class="figures"><table><caption>{_text(table.title)}</caption><tr>{head}</tr>{rows}</table></div>'


def _listed(sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{_text(sentence)}</li>" for sentence in sentences)
    return items and f'<ul class="notes">{items}</ul>'


def _text(text: str) -> str:
    return escape(printable(text))


def _joined(parts: Iterable[str]) -> str:
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()
