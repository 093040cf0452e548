"""What a real trainer makes of seeded rows, in a recording's form.

A result is "raises", "dropped", "mismatched" (placeholders and features differ even with no limit), or
[visual tokens, length, labelled tokens, under the limit], where the last is again "raises", "dropped", or
[placeholders, length, labelled tokens].
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from record_trainers import cases
from record_trainers.seeded_requests import PLAIN, can_be_given, request_for
from vllint.commands.dry_run.trainer_process import events_of
from vllint.commands.dry_run.worker.request import Json
from vllint.core.errors import VllintError

_TIMEOUT = 600
_PADS = (151655, 151656)
_TURN, _TURN_END, _ASSISTANT = 151644, 151645, 77091


class Result(NamedTuple):
    """What the trainer made of one row."""

    recorded: Any
    reason: str = ""  # the trainer's words, if it raised or dropped the row


def results_of(trainer: str, python: Path, model: Path, numbers: list[int]) -> dict[int, Result]:
    """Run these rows through the trainer. `model` is named for its family; the media are in the working folder."""
    seeded = cases.cases(trainer, model.name)
    results = {number: Result("raises") for number in numbers}
    given = [number for number in numbers if can_be_given(trainer, seeded[number].row)]
    for variant in sorted({seeded[number].variant for number in given}):
        group = [number for number in given if seeded[number].variant == variant]
        places = [f"row {number}" for number in group for _ in range(2)]
        with tempfile.TemporaryDirectory() as scratch:
            request = request_for(trainer, model, [seeded[number] for number in group], Path(scratch))
            events = list(events_of(request, str(python), _TIMEOUT, trainer, places))
        if refusals := [event["refused"] for event in events if "refused" in event]:
            raise VllintError(f"{trainer} refuses variant {variant}: {refusals[0]}")
        answers = [event for event in events if "stage" in event]
        for number, whole, kept in zip(group, answers[::2], answers[1::2], strict=True):
            results[number] = Result(_recorded(trainer, whole, kept), reason_in(whole, kept))
    return results


def reason_in(*events: Json) -> str:
    """Return the trainer's words for why it raised on a row or dropped it, if it did."""
    return next((event[key] for event in events for key in ("error", "dropped") if event.get(key)), "")


def _recorded(trainer: str, whole: Json, kept: Json) -> Any:
    """Return a row's result, from the trainer's events for it without a limit (`whole`) and with one (`kept`)."""
    if "dropped" in whole:  # with no limit, verl's length filter takes out only a row that raised in it
        return "raises" if trainer == "verl" else "dropped"
    if "error" in whole:
        return "raises" if whole["raised"] else "mismatched"
    branches = whole["sequences"]  # of a preference row, the longer one is recorded
    side = max(range(len(branches)), key=lambda at: len(branches[at]["ids"]))
    labels = _assistant_turns(branches[side]["ids"]) if trainer in PLAIN else None

    def counts(event: Json) -> list[int]:
        ids, trained = event["sequences"][side]["ids"], labels or event["sequences"][side]["trained"] or []
        return [sum(token in _PADS for token in ids), len(ids), sum(trained[: len(ids)])]

    # Not the batch's features: they are those of both branches, and LLaMA-Factory adds an image where there is none.
    return [*counts(whole), under_the_limit(kept, counts)]


def under_the_limit(kept: Json, counts: Callable[[Json], list[int]]) -> str | list[int]:
    """Return the last part of a result. A cut row that fails only in the collator or the model keeps its counts."""
    if "dropped" in kept:
        return "dropped"
    return counts(kept) if kept.get("sequences") else "raises"


def _assistant_turns(ids: list[int]) -> list[bool]:
    """Mark the assistant's tokens. They are read from the ids, since vllint's own labels are what is tested."""
    trained = [False] * len(ids)
    for start in range(len(ids)):
        if ids[start : start + 2] == [_TURN, _ASSISTANT]:
            for at in range(start + 3, min(ids.index(_TURN_END, start) + 2, len(ids))):
                trained[at] = True
    return trained
