"""Run the chosen rules on one row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllint.dialects import read_sample
from vllint.dialects.sample import ChatSample, NotASampleError, dotted
from vllint.findings import Severity
from vllint.measure.measurement import AnyRow, Context
from vllint.measure.rows import measure
from vllint.models.model import Model
from vllint.rules import RULES
from vllint.rules.base import Problem, Results, Rule
from vllint.trainers.reading import Reading

_UNSOUND_MODEL = "the model's own files disagree"
_GUESSED = "This rests on a guessed model: name yours with --model."


class Hit(NamedTuple):
    rule: Rule
    severity: Severity
    problem: Problem
    in_rejected: bool = False


@dataclass(slots=True)
class Outcome:
    row: AnyRow | None  # None: not a sample
    hits: list[Hit]
    unchecked: set[tuple[str, str]]
    rejected: AnyRow | None = None  # a preference row's other branch

    @property
    def is_trained(self) -> bool:
        """The trainer would learn from the row: it neither crashes on it nor drops it."""
        if self.row is None or (self.row.reading is not None and self.row.reading.stop):
            return False
        return not any(hit.severity == "error" or hit.problem.drops for hit in self.hits)

    @property
    def has_error(self) -> bool:
        return any(hit.severity == "error" for hit in self.hits)


def judge(rule: Rule, problem: Problem, model: Model) -> Hit:
    if problem.by_model and model.guessed:
        return Hit(rule, "warning", problem._replace(remedy=_GUESSED))
    return Hit(rule, "warning" if problem.warning else rule.severity, problem)


def model_hits(model: Model, rules: dict[str, Rule]) -> list[Hit]:
    return [judge(rule, problem, model) for rule in rules.values() if rule.model for problem in rule.model(model)]


def setup_hits(context: Context, rules: dict[str, Rule]) -> list[Hit]:
    """What is wrong before any row is read: in the model's files, or in the settings."""
    settings = [judge(rule, one, context.model) for rule in rules.values() if rule.setup for one in rule.setup(context)]
    return model_hits(context.model, rules) + settings


class Linter:
    def __init__(self, context: Context, rules: dict[str, Rule]) -> None:
        self.context = context
        self.rules = rules
        unsound = bool(model_hits(context.model, rules))
        self._chat: list[tuple[Rule, Callable[[Any], Results]]] = []
        self._stored: list[tuple[Rule, Callable[[Any], Results]]] = []
        # Rules that can run on no row; the caller counts them once for all rows of each sort.
        self.skipped_for_chat: list[tuple[str, str]] = []
        self.skipped_for_stored: list[tuple[str, str]] = []
        for rule in rules.values():
            reason = rule.skip(context) if rule.skip else None
            reason = reason or (_UNSOUND_MODEL if unsound and rule.needs_sound_model else None)
            sorts = (
                (rule.chat, self._chat, self.skipped_for_chat),
                (rule.stored, self._stored, self.skipped_for_stored),
            )
            for check, active, skipped in sorts:
                if check and reason:
                    skipped.append((rule.name, reason))
                elif check:
                    active.append((rule, check))

    def unreadable(self, problem: Problem) -> Outcome:
        if "invalid-row" in self.rules:
            return Outcome(None, [Hit(RULES["invalid-row"], "error", problem)], set())
        return Outcome(None, [], {(name, "the row is not a sample") for name in self.rules})

    def lint(self, value: Any) -> Outcome:
        try:
            sample = read_sample(value)
        except NotASampleError as error:
            return self.unreadable(Problem(str(error), dotted(error.at) or None))
        row = measure(sample, self.context)
        outcome = Outcome(row, [], set())
        if isinstance(sample, ChatSample) and sample.rejected is not None:
            outcome.rejected = row.other_branch = measure(sample.rejected, self.context)
            outcome.rejected.other_branch = row
        self._check(row, outcome)
        if outcome.rejected is not None:
            first = len(outcome.hits)
            self._check(outcome.rejected, outcome)
            outcome.hits[first:] = _only_in_rejected(outcome.hits[:first], outcome.hits[first:])
        if len(outcome.hits) > 1:
            outcome.hits = _without_last_resorts(outcome.hits)
        return outcome

    def _check(self, row: AnyRow, outcome: Outcome) -> None:
        first = len(outcome.hits)
        for rule, check in self._chat if isinstance(row.sample, ChatSample) else self._stored:
            for result in check(row):
                if isinstance(result, Problem):
                    outcome.hits.append(judge(rule, result, self.context.model))
                else:
                    outcome.unchecked.add((rule.name, result.reason))
        if row.reading is not None:
            outcome.hits[first:] = self._under_trainer(outcome.hits[first:], row.reading)

    def _under_trainer(self, hits: list[Hit], reading: Reading) -> list[Hit]:
        """What the trainer says of the row replaces what the same rule says of any row."""
        remarks = [remark for remark in reading.remarks if remark.rule in self.rules]
        replaced = {remark.rule for remark in remarks if remark.effect != "warns"}
        hits = [hit for hit in hits if hit.rule.name not in replaced]
        if reading.stop and reading.stop.effect == "drops":  # it never gets as far as the row's other faults
            hits = [hit._replace(severity="warning") for hit in hits]
        for rule, effect, message, at, remedy in remarks:
            harmless = effect in ("warns", "drops")
            problem = Problem(
                message, dotted(at) or None, remedy=remedy, warning=harmless, told=harmless or effect == "spoils"
            )
            hits.append(judge(self.rules[rule], problem, self.context.model))
        trainer = self.context.trainer
        return [
            hit._replace(
                problem=hit.problem._replace(message=f"{hit.problem.message}; {trainer.name} {trainer.on_failure}")
            )
            if hit.severity == "error" and hit.rule.stops_loading and not hit.problem.told
            else hit
            for hit in hits
        ]


def _only_in_rejected(chosen: list[Hit], rejected: list[Hit]) -> list[Hit]:
    """The branches share their prompt, so a fault in it is reported once."""
    seen = {(hit.rule.name, hit.problem.field) for hit in chosen}
    return [
        Hit(*hit[:2], hit.problem._replace(message=f"in the rejected branch, {hit.problem.message}"), True)
        for hit in rejected
        if (hit.rule.name, hit.problem.field) not in seen
    ]


def _without_last_resorts(hits: list[Hit]) -> list[Hit]:
    others = [hit for hit in hits if not hit.problem.last_resort]
    return others if any(hit.severity == "error" for hit in others) else hits
