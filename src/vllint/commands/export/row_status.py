"""What becomes of a row on its way into an epoch."""

from vllint.core.findings import DraftFinding, Failure, Unchecked
from vllint.engine.execution.task import UNLOADED
from vllint.engine.plan.unseen import UNSEEN
from vllint.measure.row import AnyRow, ChatRow
from vllint.measure.trainer.base import Trainer

# Plain numbers, since each row's is kept in an array.
FAILS = 0  # training stops on it
KEPT = 1
UNREAD = 2  # the trainer's loader leaves it out
DROPPED = 3  # the trainer leaves it out as it makes its tokens
UNCOUNTED = 4  # vllint can't tell its tokens
PAST_THE_LIMIT = 5  # on rows, so it was not looked at


def status_before_tokens(row: AnyRow | DraftFinding, trainer: Trainer) -> int:
    if isinstance(row, DraftFinding):
        if row is UNSEEN:
            return UNCOUNTED
        return PAST_THE_LIMIT if row is UNLOADED else FAILS
    if isinstance(row, ChatRow):
        branches = (row, row.other_branch) if row.other_branch else (row,)
        if any(one.reading.stop and one.reading.stop.effect == "drops" for one in branches):
            return UNREAD
        if any(item.failure and item.failure.cause != "skipped" for item in row.items):
            return _after_failure(trainer)
    return KEPT


def status_without_tokens(why: Unchecked | Failure, trainer: Trainer) -> int:
    """The status of a row that has no length, or of which the limit leaves nothing, for this reason."""
    if isinstance(why, Failure):
        return DROPPED if why.cause == "drops" else FAILS
    return _after_failure(trainer) if why.detail else UNCOUNTED


def _after_failure(trainer: Trainer) -> int:
    """The status of a row that fails. A trainer that takes the next row twice is counted as stopping."""
    return DROPPED if trainer.loader.skips_failures and trainer.loader.uses_datasets else FAILS
