"""What the length limit does to a row. Each rule that has a share in it reports its own."""

from collections.abc import Callable
from typing import cast

from vllint.measure.length import Bounds, extent_past
from vllint.measure.measurement import AnyRow, ChatRow, Context
from vllint.measure.obstacles import Obstacle
from vllint.rules.base import Results, Unchecked
from vllint.rules.length.cuts import trainer_verdicts
from vllint.rules.length.ways_out import UNDECIDED, Verdict, amount, problem

_LENGTH_RULES = ("truncated-media", "truncated-answer", "over-length")


def no_limit(context: Context) -> str | None:
    return "no length limit given" if _limit(context) is None else None


def _limit(context: Context) -> int | None:
    return context.max_length or context.trainer.model_limit(context.model)


def share_of(rule: str) -> Callable[[AnyRow], Results]:
    names = (rule, None) if rule in _LENGTH_RULES else (rule,)

    def check(row: AnyRow) -> Results:
        if "length" not in row.memo:
            row.memo["length"] = _verdicts(row)
        verdicts = row.memo["length"]
        return verdicts and [result for name, result in verdicts if name in names]

    return check


def _verdicts(row: AnyRow) -> list[Verdict]:
    limit = row.context.trainer.max_length(row.sample, _limit(row.context))
    if limit and row.reading is not None:
        return trainer_verdicts(cast(ChatRow, row), limit)
    extent = extent_past(row, limit) if limit else None
    if extent is None or limit is None:
        return []
    if isinstance(extent, Obstacle):
        return [Verdict(None, Unchecked(extent.reason))]
    length, media_end, answer = extent
    if length.low <= limit:
        undecided = {"over-length": True, "truncated-media": media_end.high > limit}
        undecided["truncated-answer"] = answer is None or answer.high >= limit
        return [Verdict(rule, UNDECIDED) for rule, is_open in undecided.items() if is_open]
    start = f"the row has {amount(length)} tokens, and the limit of {limit:,}"
    if media_end.low > limit:
        what = f"{start} cuts its media, which end at token {amount(media_end)}"
        return [Verdict("truncated-media", problem(row, extent, limit, what))]
    verdicts = [Verdict("truncated-media", UNDECIDED)] if media_end.high > limit else []
    if answer is not None and answer.low >= limit:
        what = f"{start} leaves no trained token: the answer starts after token {amount(answer)}"
        return [*verdicts, Verdict("truncated-answer", problem(row, extent, limit, what))]
    if answer is not None and answer.high >= limit:
        verdicts.append(Verdict("truncated-answer", UNDECIDED))
    lost = amount(Bounds(length.low - limit, length.high - limit))
    part = "the answer, with its end-of-turn token" if answer and answer.high < limit else "text"
    return [
        *verdicts,
        Verdict("over-length", problem(row, extent, limit, f"{start} cuts off the last {lost} of {part}")),
    ]
