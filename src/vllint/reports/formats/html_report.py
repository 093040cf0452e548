"""A report as one self-contained HTML page. It shows only a few findings of each rule, so its size is bounded."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources
from itertools import starmap
from typing import TextIO

from vllint.commands.scan.previews import Preview, Wanted, previews
from vllint.core.distribution import Distribution
from vllint.core.findings import Finding
from vllint.core.messages import counted, location, printable, row_name
from vllint.core.version import __version__
from vllint.reports.formats import html_figures
from vllint.reports.formats.summary import Item, summary_lines
from vllint.reports.report import Report
from vllint.rules import RULES


def write(report: Report, out: TextIO) -> None:
    out.write(page(report))


def page(report: Report, examples: int = 25, with_previews: bool = True, head: str = "", end: str = "") -> str:
    """The page, with so many `examples` of each rule. `head` is more HTML for its head, and `end` for its body."""
    title = escaped(report.paths[0] if len(report.paths) == 1 else counted(len(report.paths), "file"))
    tone, verdict = ("pass", "Passed") if report.ok else ("error", "Failed")
    body = [f'<h1><span class="verdict {tone}">{verdict}</span> {title}</h1>', *_summary(report), *_lengths(report)]
    body += [*_findings(report, examples, with_previews), *filter(None, [end])]
    return document(f"vllint: {title}", head, body, _resource("page.js"))


def document(title: str, head: str, body: Iterable[str], script: str = "") -> str:
    """A whole page, in ASCII. Even text that was not escaped could run nothing in it, and fetch nothing."""
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    if script:
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
        script = f"<script>{script}</script>"
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_resource('page.css')}</style>{head}</head><body><main>",
        *body,
        f"<footer>vllint {__version__}</footer></main>{script}</body></html>\n",
    ]
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()


def escaped(text: str) -> str:
    return escape(printable(text))


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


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
    yield f'<p class="outcome">{escaped(report.verdict.text)}</p><dl class="tiles">'
    for name, number, tone in tiles:
        yield f'<div><dt>{name}</dt><dd class="{tone if number else ""}">{number:,}</dd></div>'
    lines = [*summary_lines(report, with_verdict=False), *report.notices, *report.unrecognised]
    items = (f"<li{' class=inner' if isinstance(line, Item) else ''}>{escaped(line)}</li>" for line in lines)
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


def _findings(report: Report, most: int, with_previews: bool) -> Iterator[str]:
    if not (shown := _examples(report, most)):
        return
    totals: Counter[str] = Counter()
    for (rule, _), number in report.tally.findings.items():
        totals[rule] += number
    yield '<h2>Findings</h2><nav aria-label="Filter by rule">'
    yield f'<button data-rule="" aria-pressed="true">All <b>{totals.total():,}</b></button>'
    for rule in dict.fromkeys(finding.rule for finding in shown):
        hint = escaped(RULES[rule].summary)
        yield f'<button data-rule="{rule}" aria-pressed="false" title="{hint}">{rule} <b>{totals[rule]:,}</b></button>'
    yield f"</nav>{html_figures.LEGEND}"
    if omitted := totals.total() - len(shown):
        yield f"<p>The first {most} of each rule are shown, and {omitted:,} more are not."
        yield "--format json lists them all.</p>"
    wanted = {place for finding in shown for place in _places(finding)}
    drawn = previews(report.unchanged_files if with_previews else [], wanted)
    yield from (_card(finding, drawn) for finding in shown)


def _places(finding: Finding) -> list[Wanted]:
    """The finding's own row, if it has one, and then the related rows."""
    own = [] if finding.row is None else [Wanted(finding.path, finding.row, finding.field)]
    return own + [Wanted(one["path"], one["row"], one["field"]) for one in finding.related]


def _card(finding: Finding, drawn: dict[Wanted, Preview]) -> str:
    row = "" if finding.row is None else row_name(finding.row, finding.id)
    place = [location(finding.path, finding.row, finding.line), row, finding.field]
    shown = [(wanted, drawn[wanted]) for wanted in _places(finding) if wanted in drawn]
    details = images = ""
    if finding.related and shown:
        details = f'<div class="pair">{"".join(starmap(_side, shown))}</div>'
    elif shown:
        preview = shown[0][1]
        details, images = html_figures.token_bar(preview) + _excerpt(preview), _images(preview)
    return (
        f'<article data-rule="{finding.rule}"><div class="body">'
        f'<header><b class="{finding.severity}">{finding.severity}</b> '
        f"<b>{finding.rule}</b> <code>{escaped(' · '.join(filter(None, place)))}</code></header>"
        f"<p>{escaped(finding.message)}</p>{details}"
        f'<p class="remedy">{escaped(finding.remedy)}</p></div><div class="media">{images}</div></article>'
    )


def _side(place: Wanted, preview: Preview) -> str:
    caption = f"<figcaption><code>{escaped(place.path)} · row {place.row}</code></figcaption>"
    return f'<figure>{caption}<div class="media">{_images(preview)}</div>{_excerpt(preview)}</figure>'


def _excerpt(preview: Preview) -> str:
    return f"<blockquote>{escaped(preview.excerpt)}</blockquote>" if preview.excerpt else ""


def _images(preview: Preview) -> str:
    parts = []
    for jpeg, marks in preview.thumbnails:
        image = f'<img alt="Media of this row" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
        parts.append(f'<span class="boxed">{image}{html_figures.overlay(marks)}</span>' if marks else image)
    return "".join(parts)
