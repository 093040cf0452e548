"""What training would make of a sample: its media's layouts, its prompt, its length, and what the limit cuts."""

from vllint.dialects.sample import ChatSample, Sample
from vllint.measure.chat import measure_chat
from vllint.measure.row import AnyRow, Context
from vllint.measure.stored import measure_stored


def measure(sample: Sample, context: Context) -> AnyRow:
    if not isinstance(sample, ChatSample):
        return measure_stored(sample, context)
    row = measure_chat(sample, context)
    if sample.rejected is not None:
        row.other_branch = measure_chat(sample.rejected, context)
        row.other_branch.other_branch = row
    return row


def branches(row: AnyRow) -> tuple[AnyRow, ...]:
    """The row itself and then, if it is a preference row, its rejected branch."""
    return (row,) if row.other_branch is None else (row, row.other_branch)
