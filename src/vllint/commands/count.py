"""The task of `count`: each row's length and media."""

import math
from typing import Any, ClassVar

from vllint.core.findings import DraftFinding, RowId, Unchecked
from vllint.core.secrets import without_secrets
from vllint.data.containers.base import Record, Source
from vllint.engine.execution.shard import ROWS, ShardResult, Step
from vllint.engine.plan.job import Session
from vllint.measure import branches
from vllint.measure.length import Bounds, Length, exact_length, length_past
from vllint.measure.row import AnyRow, Item, StoredRow
from vllint.measure.stored.pairing import is_valid_grid

_ID_KEYS = ("id", "uid", "uuid", "sample_id", "__key__")


class Measuring:
    """A task that keeps one entry for each row, in place of findings."""

    minds_row_limit: ClassVar[bool] = False

    def entry(self, row: AnyRow | DraftFinding) -> Any:
        """Takes the row, or why it is no sample."""
        raise NotImplementedError

    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return lambda record, row: {ROWS: self.entry(row)}

    def survey(self, session: Session, source: Source) -> None:
        return None


class Count(Measuring):
    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return lambda record, row: {ROWS: (id_of(record), *self.entry(row))}

    def entry(self, row: AnyRow | DraftFinding) -> tuple[dict[str, Any], bool]:
        """The fields of its line, and whether an error there is the row's own fault, not a limit of this run."""
        if isinstance(row, DraftFinding):
            return {"length": None, "media": [], "error": row.message}, True
        media, length = [media_entry(row, item) for item in row.items], _longest(row)
        if isinstance(length, Unchecked):
            return {"length": None, "media": media, "error": length.detail or length.reason}, bool(length.detail)
        return {"length": length, "media": media}, False


def line_of(path: str, row: int | None, own_id: RowId, fields: dict[str, Any]) -> dict[str, Any]:
    place = {"path": without_secrets(path), "row": row} | ({} if own_id is None else {"id": without_secrets(own_id)})
    return place | (without_secrets(fields) if "error" in fields else fields)


def id_of(record: Record) -> RowId:
    """What the row calls itself."""
    for key in _ID_KEYS if isinstance(record.value, dict) else ():
        if type(value := record.value.get(key)) in (str, int) and value != "":
            return value  # type: ignore[no-any-return]
    return None


def _longest(row: AnyRow) -> int | Unchecked | None:
    """Both branches of a preference row must fit."""
    length = exact_length(row)
    if row.other_branch is None or not isinstance(length, int):
        return length
    return max(length, other) if isinstance(other := exact_length(row.other_branch), int) else other


def total_length(row: AnyRow) -> Bounds | Unchecked:
    """As exact as the model allows."""
    if (exact := _longest(row)) is not None:
        return exact if isinstance(exact, Unchecked) else Bounds(exact, exact)
    lengths = [length_past(branch, 0) for branch in branches(row)]
    unchecked = next((length for length in lengths if isinstance(length, Unchecked)), None)
    return unchecked or max(
        (one.total for one in lengths if isinstance(one, Length)), key=lambda total: total.high, default=Bounds(0, 0)
    )


def media_entry(row: AnyRow, item: Item) -> dict[str, Any]:
    """By the stored grid if there is one, since that is what the model is given."""
    grid, tokens, is_stored = None, None, isinstance(row, StoredRow) and row.expanded
    if item.grid is not None and is_stored:
        grid, merge = item.grid, row.context.family.merge(item.kind)
        tokens = math.prod(grid) // merge**2 if is_valid_grid(item.kind, grid, merge) else None
    elif item.frames is not None and item.spans and item.spans[0].expected is not None:
        tokens = item.spans[0].expected
    elif item.layout is not None:
        grid, tokens = item.layout.grid, item.layout.tokens
    elif item.spans and is_stored:
        tokens = sum(span.size for span in item.spans)
    return {"kind": item.kind, "grid_thw": grid and list(grid), "tokens": tokens}
