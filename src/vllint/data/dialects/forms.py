"""Ways to store a conversation that few loaders take. A view shows them as ordinary rows, and notes which it was."""

from typing import Literal, get_args

from vllint.data.dialects.sample import ChatSample
from vllint.data.dialects.turns import PAIR_KEYS

Form = Literal["pairs", "struct", "bare", "pack"]
FORMS: tuple[Form, ...] = get_args(Form)
WAS_STRUCT, WAS_BARE = "\0\0struct", "\0\0bare"  # keys of a view; the first is followed by the column's name


def form_of(sample: ChatSample) -> tuple[Form, str] | None:
    """The unusual form in which the row was stored, with the column that is in that form. None for an ordinary row."""
    if WAS_BARE in sample.row:
        return "bare", ""
    places = [turn.at for branch in filter(None, (sample, sample.rejected)) for turn in branch.turns]
    if struct := next((at for at in places if f"{WAS_STRUCT}{at[0]}" in sample.row), None):
        return "struct", str(struct[0])
    pair = next((at for at in places if len(at) == 3 and at[2] in PAIR_KEYS), None)
    return ("pairs", str(pair[0])) if pair else None
