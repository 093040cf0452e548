"""The HTML report's figures. They hold numbers only, never text from the data."""

from vllint.commands.scan.previews import Mark, Preview, Segment
from vllint.core.distribution import Distribution

_NAMES = {kind: kind for kind in ("text", "image", "video", "audio", "padding")}
_NAMES |= {"surplus": "placeholders too many", "lacking": "placeholders missing"}
_SIGNS = {"image": "", "video": "", "audio": "", "surplus": "+", "lacking": "-"}  # the segments that show their size
LEGEND = (
    '<p class="legend">'
    + "".join(f'<span><i class="{kind}"></i>{name}</span>' for kind, name in _NAMES.items())
    + '<span><i class="cut"></i>cut off by the limit</span></p>'
)
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _RIGHT = 900, 210, 64, 24, 26, 30
_MOST_SEGMENTS = 120


def length_plot(lengths: Distribution, limit: int | None) -> str:
    """A histogram of row lengths in SVG, with a line at the limit."""
    bins = lengths.bins(60, reach=(limit or 0) * 5 // 4)
    step, most = bins[0].stop - bins[0].start, max(one.rows for one in bins)
    # A last bin that gathers the outliers is drawn as wide as the others.
    low, high = bins[0].start, bins[-1].start + step
    if limit is not None and low - 2 * (high - low) <= limit <= high + 2 * (high - low):
        low, high = min(low, limit // step * step), max(high, (limit // step + 1) * step)
    floor, span = _HEIGHT - _BOTTOM, _WIDTH - _LEFT - _RIGHT

    def x(value: float) -> float:
        return _LEFT + (min(max(value, low), high) - low) / (high - low) * span

    parts = [f'<svg class="plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Rows by length in tokens">']
    for start, stop, rows in (one for one in bins if one.rows):
        height = max(rows / most * (floor - _TOP), 2)
        tone = "over" if limit is not None and start > limit else "within"
        box = f'x="{x(start):.1f}" y="{floor - height:.1f}" width="{max(x(start + step) - x(start) - 1, 1):.1f}"'
        title = f"<title>{start:,} to {stop - 1:,}: {rows:,}</title>"
        parts.append(f'<rect class="{tone}" {box} height="{height:.1f}">{title}</rect>')
    parts.append(f'<path class="axis" d="M{_LEFT} {_TOP}V{floor}H{_LEFT + span}"/>')
    for rows, y in ((most, _TOP + 8), (0, floor)):
        parts.append(f'<text x="{_LEFT - 6}" y="{y}" text-anchor="end">{rows:,}</text>')
    steps = (high - low) // step
    for value in range(low, high + 1, step * next(every for every in (1, 2, 5, 10, 20, 50) if steps <= 10 * every)):
        parts.append(f'<text x="{x(value):.1f}" y="{floor + 17}" text-anchor="middle">{value:,}</text>')
    if limit is not None:
        anchor = "end" if x(limit) > _WIDTH / 2 else "start"
        label = f"limit {limit:,}" + ("" if low <= limit <= high else " (off the scale)")
        parts.append(f'<path class="limit" d="M{x(limit):.1f} {_TOP - 6}V{floor}"/>')
        parts.append(f'<text class="limit" x="{x(limit):.1f}" y="{_TOP - 10}" text-anchor="{anchor}">{label}</text>')
    return "".join(parts) + "</svg>"


def token_bar(preview: Preview) -> str:
    """A row's tokens as a bar, coloured by what they are."""
    segments = [segment for segment in preview.segments if segment.tokens > 0]
    total = sum(segment.tokens for segment in segments if segment.kind != "lacking")
    if not total:
        return ""
    cells = []
    for kind, tokens in _merged(segments):
        label = f"{_SIGNS[kind]}{tokens:,}" if kind in _SIGNS else ""
        title = f"{tokens:,} {_NAMES[kind]}"
        cells.append(f'<span class="{kind}" style="flex-grow:{tokens}" title="{title}">{label}</span>')
    caption = f"{'about ' if preview.estimated else ''}{total:,} tokens"
    if preview.limit is not None and preview.limit < total:
        cells.append(f'<span class="cut" style="left:{100 * preview.limit / total:.2f}%"></span>')
        caption += f", cut at {preview.limit:,}"
    return f'<div class="bar" role="img" aria-label="Token layout">{"".join(cells)}</div><small>{caption}</small>'


def overlay(marks: list[Mark]) -> str:
    """Boxes and points in SVG, to lay over a thumbnail."""
    parts = []
    for sort, numbers, is_sure in marks:
        xs, ys = ([100 * number for number in numbers[axis::2]] for axis in (0, 1))
        tone = "" if is_sure else ' class="unsure"'
        if sort == "box":
            size = f'width="{max(abs(xs[1] - xs[0]), 0.5):.1f}%" height="{max(abs(ys[1] - ys[0]), 0.5):.1f}%"'
            parts.append(f'<rect{tone} x="{min(xs):.1f}%" y="{min(ys):.1f}%" {size}/>')
        else:
            parts += [f'<circle{tone} cx="{x:.1f}%" cy="{y:.1f}%" r="3"/>' for x, y in zip(xs, ys, strict=True)]
    return f'<svg role="img" aria-label="Boxes as the model reads them">{"".join(parts)}</svg>'


def _merged(segments: list[Segment]) -> list[Segment]:
    """Join a long video's hundreds of placeholder runs, and the timestamps between them, into one segment."""
    if len(segments) <= _MOST_SEGMENTS:
        return segments
    merged = segments[:1]
    for segment in segments[1:]:
        last = merged[-1]
        is_timestamp = segment.kind == "text" and segment.tokens < 16
        continues = last.kind in ("image", "video", "audio") and (segment.kind == last.kind or is_timestamp)
        if continues or len(merged) >= _MOST_SEGMENTS:
            merged[-1] = Segment(last.kind, last.tokens + segment.tokens)
        else:
            merged.append(segment)
    return merged
