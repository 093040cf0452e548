"""The base of the tasks that measure rows and lint nothing."""

from typing import Any, ClassVar

from vllint.core.findings import DraftFinding
from vllint.data.containers.base import Source
from vllint.engine.execution.shard import ROWS, ShardResult, Step
from vllint.engine.plan.job import Session
from vllint.measure.row import AnyRow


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
