"""A command's arguments as ms-swift's parser takes them, and what that refuses."""

from typing import Any

from vllint.trainers.config import TrainConfig
from vllint.trainers.shell import as_written, unresolved_in
from vllint.trainers.swift.command import Invocation
from vllint.trainers.swift.options import OPTIONS
from vllint.trainers.swift.registry import options_of
from vllint.wording import quoted

_TRUTHS = dict.fromkeys(("yes", "true", "t", "y", "1"), True) | dict.fromkeys(("no", "false", "f", "n", "0"), False)
_WANTED = {"int": "a whole number", "float": "a number", "bool": "true or false"}
DATASET_OPTIONS = ("dataset", "val_dataset", "cached_dataset", "cached_val_dataset")


def parse(invocation: Invocation, config: TrainConfig) -> dict[str, Any]:
    """Each option's last value: a list of words, a truth, or one word."""
    options, values = options_of(invocation.command), dict[str, Any]()
    is_lenient = any(option == "ignore_args_error" for option, _ in invocation.arguments)
    for written, given in invocation.arguments:
        name, given = _named(written, given, options)
        kind = options.get(name, "")
        words = _resolved(name, given, config)
        if words is None:
            values.pop(name, None)
        elif not kind and name and name not in OPTIONS.known:
            values[name] = words  # for the table to report
        elif not kind or (len(words) > 1 and not kind.endswith("+")):
            if not is_lenient and (name or words):
                config.refuse(name, _left_over(name, words, kind, invocation.command))
            values |= {name: words[0]} if kind and kind[:4] != "bool" and not _fault(words[:1], kind) else {}
        elif fault := _fault(words, kind):
            config.refuse(name, f"ms-swift refuses `{name}`: {fault}")
        elif kind.startswith("bool"):
            values[name] = _TRUTHS[words[0].lower()] if words else True
        elif words != ["None"] or "|" not in kind:
            values[name] = words if kind.endswith("+") else words[0]
    return values


def _named(written: str, words: list[str], options: dict[str, str]) -> tuple[str, list[str]]:
    """argparse takes hyphens for underscores, --no_x for a switch, and any start of a name that fits only one."""
    name = written.replace("-", "_")
    if name in options or name in OPTIONS.known or not name:
        return name, words
    if name.startswith("no_") and options.get(name[3:]) == "bool?":
        return name[3:], ["false", *words]
    fitting = [option for option in options if option.startswith(name)]
    return fitting[0] if len(fitting) == 1 else written, words


def _resolved(name: str, words: list[str], config: TrainConfig) -> list[str] | None:
    """None if the option's value is not known. A word that is wholly unknown may be further options."""

    def note(what: str, part: str | None) -> None:
        config.unmodelled.append(f"{config.path}: {what} {quoted(part or '', 80)}, which vllint can't resolve")

    if part := unresolved_in(name):
        note("an option's name holds", part)
        return None
    kept = []
    for at, word in enumerate(words):
        part = unresolved_in(word)
        if part and part == as_written(word) and (at or not name) and name not in DATASET_OPTIONS:
            note("more arguments may come from", part)
        else:
            kept.append(word)
    part = next(filter(None, map(unresolved_in, kept)), None)
    if part is None or name in DATASET_OPTIONS:  # each dataset is reported for itself
        return kept
    if name not in OPTIONS.harmless:
        note(f"{name} is taken from", part)
    return None


def _left_over(name: str, words: list[str], kind: str, command: str) -> str:
    if name and not kind:
        return f"`{command}` has no option `{name}`"
    word = words[1 if name else 0]
    why = "; a backslash with a space after it does not continue the line" if word.isspace() else ""
    return f"ms-swift takes {quoted(word, 40)}{f' after `{name}`' if name else ''} for an argument, and refuses it{why}"


def _fault(words: list[str], kind: str) -> str | None:
    if not words:
        return None if kind.endswith("?") else "it needs a value"
    kind = kind.rstrip("+?")
    for word in words:
        if not _fits(word, kind):
            wanted = _WANTED.get(kind) or f"one of {', '.join(kind.split('|'))}"
            hint = "; it reads null as that word, so leave the key out" if word == "None" else ""
            return f"it should be {wanted}, but is {quoted(word, 60)}{hint}"
    return None


def _fits(word: str, kind: str) -> bool:
    if kind not in ("int", "float"):
        return kind == "str" or (word.lower() in _TRUTHS if kind == "bool" else word in kind.split("|"))
    try:
        (int if kind == "int" else float)(word)
    except ValueError:
        return False
    return True
