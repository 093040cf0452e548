from typing import Any

from vllint.core.findings import DraftFinding
from vllint.core.messages import counted, quoted
from vllint.data.dialects.sample import ChatSample, Slot, dotted, value_at
from vllint.measure.row import ChatRow
from vllint.measure.structure import Structure, dropped_slots
from vllint.rules.base import DeclinedError, Edit, Example, Repair, Results, Rule, chat_row
from vllint.rules.repairs.markers import with_slot, without_slots


def check(structure: Structure) -> Results:
    for index, slot in structure.dropped:
        role = quoted(structure.sample.roles[index], 40)
        writer = "the chat template" if structure.trainer.is_plain else "the trainer"
        message = f"{writer} writes no placeholder for the {slot.kind} in this {role} turn"
        yield DraftFinding(message, dotted(slot.at), rests_on_model=True)


def repair(row: ChatRow) -> Edit:
    """Move media to the nearest user turn that keeps them in order."""
    sample = row.own.written
    turns, dropped = sample.turns, dropped_slots(sample, row.context.trainer)
    if not dropped:
        raise DeclinedError("")
    changed = without_slots(sample, [slot for _, slot in dropped])
    users = [index for index, turn in enumerate(turns) if turn.role == "user"]
    if not users:
        raise DeclinedError("there is no user turn to move it to")
    early = [slot for index, slot in dropped if index < users[0]]
    for slot in reversed(early):
        changed = with_slot(changed, turns[users[0]], slot.kind, _written(sample, slot), at_start=True)
    for index, slot in dropped[len(early) :]:
        if index in users:
            raise DeclinedError("it stands in a user turn already")
        target = max(user for user in users if user < index)
        if any(target < other < index and turns[other].role == "tool" for other, _ in sample.slots):
            raise DeclinedError("moving it would change the order of the media")
        changed = with_slot(changed, turns[target], slot.kind, _written(sample, slot), at_start=False)
    return Edit(changed, f"{counted(len(dropped), 'marker')} moved to a user turn")


def _written(sample: ChatSample, slot: Slot) -> Any:
    """The slot as the row stores it: a typed part, or a marker."""
    return value_at(sample.row, slot.at) if slot.offset is None else sample.markers[slot.kind]


RULE = Rule(
    name="misplaced-marker",
    severity="error",
    summary="A marker or media part stands in a turn where the template drops it",
    doc="""
    Qwen3-VL's template keeps media only in user and tool turns. Anywhere else, the processor gets a file with no
    placeholder, and raises. With a model folder, vllint asks that model's own template. LLaMA-Factory does not look in
    a system turn, and qwen-vl-finetune looks only in human turns. Media in an answer are a warning under LLaMA-Factory,
    which takes loss on their placeholders, and pass under ms-swift.
    """,
    remedy="Move the marker to a user turn.",
    repair=Repair(repair, "unsafe", step=8),
    failing=Example(chat_row("Draw a cat.", "<image>")),
    structure=check,
    needs_valid_model=True,
    stops_loading=True,
    shares_structures=True,
)
