"""Edits to a row, for the rules that have a repair: to its markers, and to its stored tokens with their columns."""

from typing import NamedTuple

from vllint.data.dialects.sample import Row


class Edit(NamedTuple):
    """A changed copy of the row. It shares every unchanged value with the original."""

    row: Row
    note: str
    unsafe: bool = False
    must_fit: bool = False  # it is declined if the row is then over the length limit


class DeclinedError(Exception):
    """A repair does not apply. The message names the condition that failed."""
