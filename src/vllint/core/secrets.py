"""Which options hold secrets, and how another program's words are kept from repeating one."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET = re.compile(
    r"secret|passw|credential|webhook|(api|access|private|hub)_?key|(?<!eos_)(?<!bos_)(?<!pad_)(?<!unk_)token$", re.I
)
_SECRET_VARIABLE = re.compile(r"(^|_)(key|pass|auth|pat)$", re.I)
_COMMONPLACE = re.compile(r"[\d.,:]*|[A-Za-z][a-z]*")  # numbers and single words
_SHORTEST_SECRET, _SHORTEST_VALUE = 4, 8
_DEEPEST = 4


def is_secret(option: str) -> bool:
    return _SECRET.search(option.replace("-", "_")) is not None


def secrets_in(values: Mapping[Any, Any], depth: int = 0) -> Iterator[tuple[str, str]]:
    """The names and values of a config's secret options."""
    for key, value in values.items():
        if isinstance(value, Mapping) and depth < _DEEPEST:
            yield from secrets_in(value, depth + 1)
        elif is_secret(str(key)):
            listed = value if isinstance(value, list) else [value]
            yield from ((str(key), str(one)) for one in listed if type(one) in (str, int))


class Censor:
    """Puts a name in place of each secret, and of each value of an environment that could be one."""

    def __init__(self, secrets: list[tuple[str, str]], *environments: Mapping[str, Any]) -> None:
        names = {value: f"<{name}>" for name, value in secrets if len(value) >= _SHORTEST_SECRET}
        for environment in environments:
            names |= {value: f"${name}" for name, value in environment.items() if _may_be_secret(name, value)}
        self._names = {form: name for value, name in names.items() for form in _forms(value)}
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._names[found[0]], text)


def _may_be_secret(name: str, value: Any) -> bool:
    if not isinstance(value, str) or len(value.strip()) < _SHORTEST_SECRET:
        return False
    if is_secret(name) or _SECRET_VARIABLE.search(name):
        return True
    return len(value) >= _SHORTEST_VALUE and not _COMMONPLACE.fullmatch(value) and not os.path.exists(value)


def _forms(value: str) -> set[str]:
    """As programs print it."""
    return {value, " ".join(value.split()), repr(value)[1:-1], json.dumps(value)[1:-1]} - {""}
