"""One row's length and media, for `count`."""

import math
from typing import Any, NamedTuple

from vllint.dialects.sample import ChatSample
from vllint.measure.length import exact_length
from vllint.measure.measurement import AnyRow, Item
from vllint.measure.obstacles import Obstacle
from vllint.measure.pairing import is_valid_grid
from vllint.measure.rows import measure


class Count(NamedTuple):
    length: int | None
    media: list[dict[str, Any]]
    error: str | None
    at_fault: bool  # the error is the row's, not a limit of this run


def count_row(row: AnyRow) -> Count:
    media = [media_entry(row, item) for item in row.items]
    length = exact_length(row)
    if isinstance(row.sample, ChatSample) and row.sample.rejected is not None and isinstance(length, int):
        other = exact_length(measure(row.sample.rejected, row.context))
        length = max(length, other) if isinstance(other, int) else other  # both branches must fit
    if isinstance(length, Obstacle):
        return Count(None, media, length.detail or length.reason, bool(length.detail))
    return Count(length, media, None, False)


def media_entry(row: AnyRow, item: Item) -> dict[str, Any]:
    """By the stored grid if there is one, since that is what the model is given."""
    merge = row.context.model.family.merge(item.kind)
    grid, tokens = None, None
    if item.grid is not None and row.expanded:
        grid = item.grid
        tokens = math.prod(grid) // merge**2 if is_valid_grid(item.kind, grid, merge) else None
    elif item.layout is not None:
        grid, tokens = item.layout.grid, item.layout.tokens
    elif item.spans and row.expanded:
        tokens = sum(span.size for span in item.spans)
    return {"kind": item.kind, "grid_thw": grid and list(grid), "tokens": tokens}
