"""The task of `count`: each row's length and media."""

from typing import Any

from vllint.commands.measuring import Measuring
from vllint.core.findings import DraftFinding, RowId, Unchecked
from vllint.core.secrets import without_secrets
from vllint.data.containers.base import Source
from vllint.data.containers.content import id_of
from vllint.engine.execution.shard import ROWS, ShardResult, Step
from vllint.engine.plan.job import Session
from vllint.measure.row import AnyRow
from vllint.measure.totals import longest_branch, media_figures


class Count(Measuring):
    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return lambda record, row: {ROWS: (id_of(record), *self.entry(row))}

    def entry(self, row: AnyRow | DraftFinding) -> tuple[dict[str, Any], bool]:
        """The fields of its line, and whether an error there is the row's own fault, not a limit of this run."""
        if isinstance(row, DraftFinding):
            return {"length": None, "media": [], "error": row.message}, True
        media, length = [media_figures(row, item) for item in row.items], longest_branch(row)
        if isinstance(length, Unchecked):
            return {"length": None, "media": media, "error": length.detail or length.reason}, bool(length.detail)
        return {"length": length, "media": media}, False


def line_of(path: str, row: int | None, own_id: RowId, fields: dict[str, Any]) -> dict[str, Any]:
    place = {"path": without_secrets(path), "row": row} | ({} if own_id is None else {"id": without_secrets(own_id)})
    return place | (without_secrets(fields) if "error" in fields else fields)
