from vllint.findings import DraftFinding
from vllint.measure.structure import Structure
from vllint.rules.base import Example, Results, Rule
from vllint.rules.chat.marker_count import named_kind
from vllint.rules.examples import chat_row
from vllint.wording import quoted


def check(structure: Structure) -> Results:
    sample = structure.sample
    for key, value in () if sample.refs or sample.slots else sample.row.items():
        if isinstance(key, str) and (kind := named_kind(key)) and isinstance(value, str | list) and value:
            message = f"the key {quoted(key)} is not read, so the row is trained on as text alone"
            yield DraftFinding(message, key, remedy=f"Rename that key to `{kind}s`.", effect="corrupts")
            return


RULE = Rule(
    name="unread-data",
    severity="error",
    summary="The row holds something that the model never gets",
    doc="""
    An error for media, and where no answer is trained. A warning for turns and tool calls. Spare answers,
    reward columns and metadata such as `id` are left alone.
    """,
    remedy="Move it to a column that is read, or map its column with --columns and in the trainer's config.",
    failing=Example(chat_row("What is it?", images=[], image_path="448x512.png")),
    passing=Example(chat_row()),
    structure=check,
    corrupts=True,
)
