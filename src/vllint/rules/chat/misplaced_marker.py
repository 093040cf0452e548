from vllint.dialects.sample import dotted
from vllint.measure.conversation import dropped_slots
from vllint.measure.measurement import ChatRow
from vllint.rules.base import Example, Problem, Results, Rule
from vllint.rules.examples import chat_row
from vllint.wording import quoted


def check(row: ChatRow) -> Results:
    for index, slot in dropped_slots(row):
        role = quoted(row.sample.turns[index].role, 40)
        writer = "the chat template" if row.reading is None else "the trainer"
        message = f"{writer} writes no placeholder for the {slot.kind} in this {role} turn"
        yield Problem(message, dotted(slot.at), by_model=True)


RULE = Rule(
    name="misplaced-marker",
    severity="error",
    summary="A marker or media part stands in a turn where the template drops it",
    doc="""
    Qwen3-VL's template keeps media only in user and tool turns, so the processor then has a file with no
    placeholder, and raises. With a model folder, its own template is asked. LLaMA-Factory does not look in a
    system turn, and qwen-vl-finetune looks only in human turns. Media in an answer are a warning under
    LLaMA-Factory, which takes loss on their placeholders, and pass under ms-swift.
    """,
    remedy="Move the marker to a user turn.",
    fix="unsafe",
    failing=Example(chat_row("Draw a cat.", "<image>")),
    passing=Example(chat_row()),
    chat=check,
    needs_sound_model=True,
    stops_loading=True,
)
