from vllint.core.findings import DraftFinding
from vllint.data.dialects.sample import Slot, dotted
from vllint.measure.structure import Structure
from vllint.rules.base import Example, Results, Rule, chat_row


def check(structure: Structure) -> Results:
    for turn in structure.sample.turns:
        is_answer = turn.role == "assistant" and not turn.extras
        if is_answer and not any(isinstance(part, Slot) or part.outline.strip() for part in turn.parts):
            yield DraftFinding("the answer is empty, which teaches the model to stop at once", dotted(turn.at))


RULE = Rule(
    name="empty-answer",
    severity="warning",
    summary="An assistant turn has no content",
    doc="The end-of-turn token is still trained on, so the loss is finite. A turn of tool calls is not empty.",
    remedy="Write the answer, or take the row out.",
    failing=Example(chat_row(answer="")),
    structure=check,
    shares_structures=True,
)
