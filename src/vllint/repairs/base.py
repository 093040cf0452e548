from typing import NamedTuple

from vllint.dialects.sample import Row


class Edit(NamedTuple):
    """A changed copy of the row. It shares every unchanged value with the original."""

    row: Row
    note: str
    unsafe: bool = False


class DeclinedError(Exception):
    """A repair does not apply. The message names the condition that failed."""
