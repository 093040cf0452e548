"""Works out which spans of a stored row belong to which image or video."""

import re
from itertools import accumulate, pairwise

from vllint.data.dialects.sample import Grid
from vllint.measure.row import Item, StoredRow
from vllint.measure.spans import Flaw, Span
from vllint.media.kinds.base import Kind

_TIMESTAMP = re.compile(r"(\d+\.\d) seconds>\Z")
_TIMESTAMP_ROOM = 24  # characters or tokens


def is_valid_grid(kind: Kind, grid: Grid, merge: int) -> bool:
    t, h, w = grid
    return min(grid) > 0 and not h % merge and not w % merge and (kind == "video" or t == 1)


def pair_spans(row: StoredRow, items: dict[Kind, list[Item]]) -> None:
    """Give each item its spans. A row that lists nothing of a kind gets an item for each span or group."""
    _name_empty_spans(row, items)
    written = {span.kind for span in row.markup.spans}
    for kind in items:
        if kind not in written and not items[kind]:
            continue
        spans = [span for span in row.markup.spans if span.kind == kind]
        if kind == "video":
            row.per_frame = row.expanded and _is_per_frame(row, items[kind], spans)
        groups = _frame_groups(row, items[kind], spans) if kind == "video" and row.per_frame else None
        groups = groups or [[span] for span in spans]
        stored = row.sample.media[kind]
        if not items[kind] and (stored.refs is None or stored.pixel_rows is not None):
            items[kind] = [Item(kind, index, None) for index in range(len(groups))]
        if len(groups) != len(items[kind]):
            row.unpaired[kind] = len(groups)
            continue
        for item, group in zip(items[kind], groups, strict=True):
            item.spans = group
            if kind == "video" and row.per_frame and item.grid and 0 < item.grid[0] != len(group):
                item.spans = None
                if all(span.whole for span in group) and not row.markup.flaws:
                    flaw = Flaw("frames", kind, group[0].start, group[-1].stop, len(group), item.grid[0])
                    row.markup.flaws.append(flaw)


def _name_empty_spans(row: StoredRow, items: dict[Kind, list[Item]]) -> None:
    """Give a kind to each pair of delimiters with no pads between, by which items lack a span."""
    spans = row.markup.spans
    if any(span.kind is None for span in spans):
        lacking = len(items["image"]) - sum(span.kind == "image" for span in spans)
        for span in spans:
            if span.kind is None and (lacking > 0 or items["video"]):
                span.kind = "image" if lacking > 0 else "video"
                lacking -= 1
            elif span.kind is None:
                row.markup.flaws.append(Flaw("delimiter", "start", span.start - 1, span.stop + 1, 1))


def _is_per_frame(row: StoredRow, items: list[Item], spans: list[Span]) -> bool:
    model = row.context.model
    if not model.guessed or not spans:
        return model.family.runs_per_frame
    # With no model named, the row's own shape decides.
    frames = sum(item.grid[0] for item in items if item.grid)
    return len(items) < len(spans) == frames or _timestamp(row, spans[0], 0) is not None


def _frame_groups(row: StoredRow, items: list[Item], spans: list[Span]) -> list[list[Span]]:
    """Group spans by video, for a family that writes one for each frame."""
    if not spans:
        return []
    if len(items) == 1 and (grid := _grid_of(items[0])) and grid[0] == len(spans):
        return [spans]
    seen = _seen_boundaries(row, spans)
    counts = [grid[0] for item in items if (grid := _grid_of(item)) and grid[0] > 0]
    stated = list(accumulate(counts))
    # Two videos back to back may show no boundary; the frame counts settle that if nothing contradicts them.
    if items and len(counts) == len(items) and stated[-1] >= len(spans) and set(seen) <= set(stated):
        seen = [boundary for boundary in stated if boundary < len(spans)]
    return [spans[start:stop] for start, stop in pairwise([0, *seen, len(spans)])]


def _grid_of(item: Item) -> Grid | None:
    return item.grid or (item.layout.grid if item.layout else None)


def _seen_boundaries(row: StoredRow, spans: list[Span]) -> list[int]:
    """The spans that surely start another video: time runs backwards, or other text precedes the timestamp."""
    boundaries = []
    previous_stop, previous_time = 0, 0.0
    for index, span in enumerate(spans):
        if (stamp := _timestamp(row, span, previous_stop)) is not None:
            seconds, alone = stamp
            if index and (seconds < previous_time or not alone):
                boundaries.append(index)
            previous_time = seconds
        previous_stop = span.stop
    return boundaries


def _timestamp(row: StoredRow, span: Span, previous_stop: int) -> tuple[float, bool] | None:
    """The time written before a span, and whether nothing else stands since the previous span."""
    tokens, model = row.sample.tokens, row.context.model
    opening, closing = map(len, model.family.tokens[:2]) if isinstance(tokens, str) else (1, 1)
    start, stop = previous_stop + closing if previous_stop else 0, span.start - opening
    gap = tokens[max(start, stop - _TIMESTAMP_ROOM) : max(stop, 0)]
    if not isinstance(gap, str):
        gap = "".join(model.timestamp_pieces.get(token, "?") for token in gap.tolist())
    match = _TIMESTAMP.search(gap)
    return (float(match[1]), gap[: match.start()] == "<") if match else None
