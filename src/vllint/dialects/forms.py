"""Ways to store a conversation that few loaders take. A view shows them as ordinary rows, and notes which it was."""

from typing import Literal, get_args

from vllint.dialects import pairs
from vllint.dialects.sample import ChatSample
from vllint.dialects.turns import PAIRS_KEY

Form = Literal["pairs", "struct", "bare", "pack"]
FORMS: tuple[Form, ...] = get_args(Form)
WAS_STRUCT, WAS_BARE = "\0\0struct", "\0\0bare"  # keys of a view; the first is followed by the column's name


def form_of(sample: ChatSample) -> tuple[Form, str] | None:
    """With the column that is in that form."""
    if WAS_BARE in sample.row:
        return "bare", ""
    if sample.dialect == pairs.DIALECT:
        return "pairs", PAIRS_KEY
    branches = filter(None, (sample, sample.rejected))
    columns = (str(turn.at[0]) for branch in branches for turn in branch.turns)
    return next((("struct", column) for column in columns if WAS_STRUCT + column in sample.row), None)
