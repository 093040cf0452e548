"""The output of `stats` in HTML: as a page of its own, and as a section in the report of a scan."""

from collections.abc import Iterable, Iterator
from typing import TextIO

from vllint.commands.stats.statistics import Statistics
from vllint.reports.formats import epoch_report, html_figures, stats_report
from vllint.reports.formats.epoch_report import Table
from vllint.reports.formats.html_report import document, escaped, page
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
    title, *notes = stats_report.opening_lines(statistics)
    body = [f"<h1>{escaped(title)}</h1>{_listed(notes)}"]
    if statistics.lengths:
        body += ["<h2>Row lengths</h2>", html_figures.length_plot(statistics.lengths, statistics.max_length)]
        body += _epoch_section(statistics)
    out.write(document("vllint stats", _STYLE, body))


def write_scan(report: Report, out: TextIO, statistics: Statistics) -> None:
    """Write a scan's report, with the epoch after its findings."""
    section = "\n".join(_epoch_section(statistics)) if statistics.lengths else ""
    out.write(page(report, head=_STYLE if section else "", end=section))


def _epoch_section(statistics: Statistics) -> Iterator[str]:
    yield "<h2>Plan</h2>"
    yield _table(epoch_report.epoch_table(statistics))
    yield _listed(epoch_report.epoch_sentences(statistics))
    if table := epoch_report.tokens_table(statistics, with_fit=True):
        yield _table(table)
    if sentences := list(map(escaped, epoch_report.advice_sentences(statistics))):
        yield from (f"<p>{sentence}</p>" for sentence in sentences[:-1])
        yield f"<p><b>{sentences[-1]}</b></p>"


def _table(table: Table) -> str:
    head = "".join(f'<th scope="col">{escaped(cell)}</th>' for cell in table.head)
    rows = "".join(
        f'<tr><th scope="row">{escaped(name)}</th>{"".join(f"<td>{escaped(cell)}</td>" for cell in cells)}</tr>'
        for name, *cells in table.rows
    )
    return f'<div class="figures"><table><caption>{escaped(table.title)}</caption><tr>{head}</tr>{rows}</table></div>'


def _listed(sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{escaped(sentence)}</li>" for sentence in sentences)
    return items and f'<ul class="notes">{items}</ul>'
