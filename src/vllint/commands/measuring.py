"""The base of the tasks that measure rows and lint nothing."""

from typing import Any, ClassVar

from vllint.core.findings import DraftFinding
from vllint.data.containers.base import Record, Source
from vllint.engine.execution.shard import ROWS, ShardResult, Step
from vllint.engine.plan.job import Session
from vllint.measure.row import AnyRow


class Measuring:
    """A task that spools one `result` for each row, in place of findings."""

    minds_row_limit: ClassVar[bool] = False

    def result(self, record: Record, row: AnyRow | DraftFinding) -> Any:
        """What to keep of a row. `row` is a finding if the record is not a training sample."""
        raise NotImplementedError

    def start(self, session: Session, source: Source, result: ShardResult) -> Step:
        return lambda record, row: {ROWS: self.result(record, row)}

    def survey(self, session: Session, source: Source) -> None:
        return None
