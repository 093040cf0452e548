"""One self-contained page. It shows a few examples of each rule, so a million findings make it no larger."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from html import escape
from importlib import resources
from itertools import starmap
from typing import TextIO

from vllint.commands.scan.previews import Sketch, Wanted, sketches
from vllint.core.distribution import Distribution
from vllint.core.findings import Finding
from vllint.core.messages import counted, location, printable, row_name
from vllint.core.version import __version__
from vllint.reports.formats import html_figures
from vllint.reports.formats.summary import summary_lines
from vllint.reports.report import Report
from vllint.rules import RULES

EXAMPLES_PER_RULE = 25


def write(report: Report, out: TextIO) -> None:
    out.write(page(report))


def page(report: Report, examples: int = EXAMPLES_PER_RULE, with_sketches: bool = True) -> str:
    script, sheet = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Even if some text escaped its escaping, it could run nothing and fetch nothing.
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    title = _text(report.paths[0] if len(report.paths) == 1 else counted(len(report.paths), "file"))
    verdict = "Passed" if report.ok else "Failed"
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vllint: {title}</title><style>{sheet}</style></head><body><main>",
        f'<h1><span class="verdict {"pass" if report.ok else "error"}">{verdict}</span> {title}</h1>',
        *_summary(report),
        *_lengths(report),
        *_findings(report, examples, with_sketches),
        f"<footer>vllint {__version__}</footer></main><script>{script}</script></body></html>\n",
    ]
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()


def _text(text: str) -> str:
    return escape(printable(text))


def _examples(report: Report, most: int) -> list[Finding]:
    wanted = sum(min(number, most) for number in report.tally.findings.values())
    taken: Counter[tuple[str, str]] = Counter()
    shown: list[Finding] = []
    for finding in report.findings:
        if len(shown) == wanted:
            break
        taken[finding.rule, finding.severity] += 1
        if taken[finding.rule, finding.severity] <= most:
            shown.append(finding)
    return sorted(shown, key=lambda finding: finding.severity)


def _summary(report: Report) -> Iterator[str]:
    tiles = [
        ("Rows", report.rows, ""),
        ("Rows with errors", report.tally.failing_rows, "error"),
        ("Errors", report.errors, "error"),
        ("Warnings", report.warnings, "warning"),
        ("Rows that fix repairs", report.tally.fixable_rows, ""),
    ]
    verdict = printable(report.verdict.text)
    yield f'<p class="outcome">{escape(verdict)}</p><dl class="tiles">'
    for name, number, tone in tiles:
        yield f'<div><dt>{name}</dt><dd class="{tone if number else ""}">{number:,}</dd></div>'
    lines = [line for line in (*summary_lines(report), *report.notices, *report.unrecognised) if line != verdict]
    items = (f"<li{' class=inner' if line.startswith(' ') else ''}>{_text(line)}</li>" for line in lines)
    yield f'</dl><ul class="notes">{"".join(items)}</ul>'


def _lengths(report: Report) -> Iterator[str]:
    lengths = Distribution(report.tally.lengths)
    if not lengths:
        return
    facts = f"median {lengths.percentile(0.5):,}, 99% within {lengths.percentile(0.99):,}, longest {max(lengths):,}"
    if report.max_length:
        facts += f", {counted(lengths.total() - lengths.up_to(report.max_length), 'row')} over the limit"
    bounded = " These are upper bounds, from bytes: a preset has no vocabulary." if report.tally.bounded_lengths else ""
    yield "<h2>Row lengths</h2>"
    yield f"<p>Tokens in {counted(lengths.total(), 'measured row')}: {facts}.{bounded}</p>"
    yield html_figures.length_plot(lengths, report.max_length)


def _findings(report: Report, most: int, with_sketches: bool) -> Iterator[str]:
    if not (shown := _examples(report, most)):
        return
    totals: Counter[str] = Counter()
    for (rule, _), number in report.tally.findings.items():
        totals[rule] += number
    yield '<h2>Findings</h2><nav aria-label="Filter by rule">'
    yield f'<button data-rule="" aria-pressed="true">All <b>{totals.total():,}</b></button>'
    for rule in dict.fromkeys(finding.rule for finding in shown):
        hint = _text(RULES[rule].summary)
        yield f'<button data-rule="{rule}" aria-pressed="false" title="{hint}">{rule} <b>{totals[rule]:,}</b></button>'
    yield f"</nav>{html_figures.LEGEND}"
    if omitted := totals.total() - len(shown):
        yield f"<p>The first {most} of each rule are shown, and {omitted:,} more are not."
        yield "--format json lists them all.</p>"
    wanted = {place for finding in shown for place in _places(finding)}
    drawn = sketches(report.unchanged_files if with_sketches else [], wanted)
    for finding in shown:
        yield _card(finding, drawn)


def _places(finding: Finding) -> list[Wanted]:
    """Its own row, if it has one, and then those that it names."""
    own = [] if finding.row is None else [Wanted(finding.path, finding.row, finding.field)]
    return own + [Wanted(one["path"], one["row"], one["field"]) for one in finding.related]


def _card(finding: Finding, drawn: dict[Wanted, Sketch]) -> str:
    place = [location(finding.path, finding.row, finding.line), finding.field or ""]
    place.insert(1, "" if finding.row is None else row_name(finding.row, finding.id))
    found = [(one, drawn[one]) for one in _places(finding) if one in drawn]
    details = pictures = ""
    if finding.related and found:
        details = f'<div class="pair">{"".join(starmap(_side, found))}</div>'
    elif found:
        details, pictures = html_figures.token_bar(sketch := found[0][1]) + _excerpt(sketch), _pictures(sketch)
    return (
        f'<article data-rule="{finding.rule}"><div class="body">'
        f'<header><b class="{finding.severity}">{finding.severity}</b> '
        f"<b>{finding.rule}</b> <code>{_text(' · '.join(filter(None, place)))}</code></header>"
        f"<p>{_text(finding.message)}</p>{details}"
        f'<p class="remedy">{_text(finding.remedy)}</p></div><div class="media">{pictures}</div></article>'
    )


def _side(place: Wanted, sketch: Sketch) -> str:
    caption = f"<figcaption><code>{_text(place.path)} · row {place.row}</code></figcaption>"
    return f'<figure>{caption}<div class="media">{_pictures(sketch)}</div>{_excerpt(sketch)}</figure>'


def _excerpt(sketch: Sketch) -> str:
    return f"<blockquote>{_text(sketch.excerpt)}</blockquote>" if sketch.excerpt else ""


def _pictures(sketch: Sketch) -> str:
    parts = []
    for jpeg, shapes in sketch.thumbnails:
        picture = f'<img alt="Media of this row" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
        parts.append(f'<span class="boxed">{picture}{html_figures.overlay(shapes)}</span>' if shapes else picture)
    return "".join(parts)
