"""Take in a plugin's rule, so that its mistakes are reported as the package's and never as the data's."""

import re
from collections.abc import Callable, Container
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from vllint.core.errors import VllintError
from vllint.core.findings import DraftFinding, Unchecked
from vllint.core.plugins import described
from vllint.measure.row import Item
from vllint.rules.base import Conclusion, DeclinedError, Edit, Partly, Rule
from vllint.rules.media import UNUSABLE

_CHECKS = ("structure", "text", "media", "failed_media", "length", "chat", "stored", "pack", "model", "setup")
_unopened = ContextVar[Unchecked | None]("unopened", default=None)  # why the running check lacks an item that it read


def note_unopened(item: Item) -> None:
    """Record that the running check has read this item. If vllint knows too little of it, the row is not checked."""
    if item.failure and item.failure.cause == "skipped":
        _unopened.set(Unchecked(item.failure.reason))
    elif item.failure and item.info is None:
        _unopened.set(UNUSABLE)


def accept_rule(reserved: Container[str], rule: object, package: str) -> dict[str, Rule]:
    """The rule under its name, with each of its functions wrapped. Raises if it is unfit."""
    if not isinstance(rule, Rule):
        raise TypeError(f"it must be a vllint.plugin.Rule, not {type(rule).__name__}")
    if not re.fullmatch(r"[A-Za-z][\w-]*", rule.name) or rule.name in reserved:
        raise ValueError(f"a rule can't be named {rule.name!r}")
    if rule.dataset and "-" not in rule.name:  # its notes are spooled under its name, beside spools such as `rows`
        raise ValueError("the name of a dataset rule needs a hyphen")
    if rule.severity not in ("error", "warning"):
        raise ValueError(f"a rule's severity is error or warning, not {rule.severity!r}")
    if rule.repair and rule.repair.safety not in ("safe", "unsafe", "safe or unsafe"):
        raise ValueError(f"a repair is safe or unsafe, not {rule.repair.safety!r}")

    def wrapped(function: Any, checked: Callable[[Any], Any], passes: Any = ()) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            _unopened.set(None)
            try:
                return checked(function(*arguments))
            except passes:
                raise
            except Exception as error:
                what = f"the rule {rule.name} of the package {package} failed ({described(error)})"
                raise VllintError(f"{what}; --ignore {rule.name} runs the others") from error

        return call

    changes: dict[str, Any] = {name: wrapped(check, _results) for name in _CHECKS if (check := getattr(rule, name))}
    if dataset := rule.dataset:
        finish = wrapped(dataset.finish, lambda results: [_of_type(result, Conclusion) for result in results])
        start = wrapped(dataset.observer, lambda observe: wrapped(observe, _note) if observe else None)
        changes["dataset"] = dataset._replace(finish=finish, observer=start if dataset.observer else None)
    if not changes:
        raise ValueError(f"the rule {rule.name} has no check, such as chat=")
    if repair := rule.repair:
        changes["repair"] = repair._replace(edit=wrapped(repair.edit, lambda edit: _of_type(edit, Edit), DeclinedError))
    changes["corrupts"] = rule.corrupts or not rule.stops_loading  # vllint claims no crash that the rule does not state
    return {rule.name: replace(rule, package=package, **changes)}


def _results(results: Any) -> list[Any]:
    """What a check gave, as a list. It may yield its results, or return a list, one of them or None."""
    if isinstance(results, DraftFinding | Unchecked):
        results = [results]
    listed = [_of_type(result, DraftFinding, Unchecked) for result in results or ()]
    return [*listed, why] if (why := _unopened.get()) else listed


def _note(note: Any) -> Any:
    """An observer's note, with the reason if it read media that were not opened."""
    return Partly(why, note) if (why := _unopened.get()) else note


def _of_type(value: Any, *types: type) -> Any:
    if not isinstance(value, types):
        raise TypeError(f"it gave {type(value).__name__}, not {types[0].__name__}")
    return value
