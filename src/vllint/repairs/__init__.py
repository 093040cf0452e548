"""Problems to a repaired row. A row is repaired whole or not at all."""

from collections.abc import Callable
from dataclasses import dataclass, field

from vllint.dialects.sample import Row
from vllint.findings import Safety
from vllint.measure.length import Extent, extent_past
from vllint.measure.measurement import AnyRow
from vllint.repairs import conversation, labels, media, resize
from vllint.repairs.base import DeclinedError, Edit
from vllint.rules.linter import Linter, Outcome

# By rule, in the order they are tried: a corrected path gives the drift repair its second source.
REPAIRS: dict[str, Callable[[AnyRow], Edit]] = {
    "missing-media": media.repair_paths,
    "declared-size": media.repair_sizes,
    "token-drift": resize.repair,
    "labelled-placeholder": labels.repair,
    "control-token": conversation.repair_control_tokens,
    "foreign-marker": conversation.repair_foreign_markers,
    "marker-count": conversation.repair_marker_count,
    "misplaced-marker": conversation.repair_placement,
}
_MOST_STEPS = 3  # for one rule: a step may mend only the images, or only the videos


@dataclass
class Attempt:
    """`row` is None if nothing could be changed without leaving an error."""

    row: Row | None
    outcome: Outcome
    notes: list[str] = field(default_factory=list)
    declined: dict[str, str] = field(default_factory=dict)  # by rule
    held_back: bool = False  # an unsafe edit was available


def attempt(linter: Linter, outcome: Outcome, *, unsafe: bool) -> Attempt:
    result = Attempt(None, outcome)
    applied = []
    for rule, repair in REPAIRS.items():
        for _ in range(_MOST_STEPS):
            current = result.outcome
            if current.row is None or not any(hit.rule.name == rule for hit in current.hits):
                break
            try:
                edit = repair(_branch_at_fault(current, rule))
                if edit.unsafe and not unsafe:
                    result.held_back = True
                    break
                after = linter.lint(edit.row)
                if rule == "token-drift" and _is_too_long(after):
                    raise DeclinedError("the result would not fit --max-length")
            except DeclinedError as error:
                result.declined[rule] = str(error)
                break
            result.row, result.outcome = edit.row, after
            result.notes.append(edit.note)
            applied.append(rule)
    if errors := [hit.rule.name for hit in result.outcome.hits if hit.severity == "error"]:
        reason = f"the row would still fail {', '.join(dict.fromkeys(errors))}"
        return Attempt(None, outcome, [], dict.fromkeys(applied, reason) | result.declined, result.held_back)
    return result


def _branch_at_fault(outcome: Outcome, rule: str) -> AnyRow:
    assert outcome.row is not None
    in_chosen = any(hit.rule.name == rule and not hit.in_rejected for hit in outcome.hits)
    return outcome.row if in_chosen or outcome.rejected is None else outcome.rejected


def _is_too_long(outcome: Outcome) -> bool:
    limit = outcome.row.context.max_length if outcome.row else None
    extent = extent_past(outcome.row, limit) if outcome.row and limit else None
    return isinstance(extent, Extent) and extent.length.low > (limit or 0)


@dataclass
class Options:
    """What `fix` could do with a row, with and without --unsafe."""

    safe: Attempt
    unsafe: Attempt

    def safety(self, rule: str) -> Safety | None:
        if _mends(self.safe, rule):
            return "safe"
        return "unsafe" if _mends(self.unsafe, rule) else None


def options(linter: Linter, outcome: Outcome) -> Options | None:
    if outcome.row is None or not any(hit.rule.name in REPAIRS for hit in outcome.hits):
        return None
    safe = attempt(linter, outcome, unsafe=False)
    return Options(safe, attempt(linter, outcome, unsafe=True) if safe.held_back else safe)


def _mends(result: Attempt, rule: str) -> bool:
    return result.row is not None and not any(hit.rule.name == rule for hit in result.outcome.hits)
