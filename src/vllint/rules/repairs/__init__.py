"""Edits to a row's markers, and to its stored tokens with their columns, for the rules that have a repair."""

from typing import NamedTuple

from vllint.data.dialects.sample import Row


class Edit(NamedTuple):
    """A changed copy of the row. It shares every unchanged value with the original."""

    row: Row
    note: str  # what was changed, for the diff
    unsafe: bool = False  # for a repair that is "safe or unsafe": this edit needs --unsafe
    must_fit: bool = False  # it is declined if the row is then over the length limit


class DeclinedError(Exception):
    """A repair does not apply to this row. The message, which may be empty, says why."""
