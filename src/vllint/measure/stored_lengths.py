"""A row's lengths as a trainer stores them in a cache."""

from vllint.core.findings import Failure, Unchecked
from vllint.measure.length import Length, exact_length, length_past
from vllint.measure.row import ChatRow
from vllint.measure.truncation import kept_sequences

NO_VOCABULARY = Unchecked("the model has no vocabulary or no chat template")


def lengths_after_cut(row: ChatRow) -> list[int] | Unchecked:
    """One for each branch. A branch that the trainer does not cut but drops has its whole length."""
    context, lengths = row.context, []
    for branch in (row, row.other_branch) if row.other_branch else (row,):
        if not isinstance(length := exact_length(branch), int):
            return length or NO_VOCABULARY
        limit = context.trainer.limit.for_row(branch.structure.sample, context.limit)
        if limit and length > limit:
            if not isinstance(whole := length_past(branch, limit), Length) or not whole.sequences:
                return Unchecked("only the real processor knows what the limit cuts")
            (kept,) = kept_sequences(branch, whole, limit)
            length = length if isinstance(kept, Failure) else len(kept)
        lengths.append(length)
    return lengths
