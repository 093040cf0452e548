"""A conversation as a trainer understands it, and the edits that trainers make to get there."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from vllint.dialects.sample import KINDS, ChatSample, KeyPath, Kind, MediaRef, Row, Slot, Text, Turn, value_at
from vllint.dialects.turns import MARKERS

_REJECTED_KEYS = ("rejected", "rejected_response", "rejected_messages")

# It trains on the row as it is or mended (a warning), or on a spoiled one (an error); or it makes no sequence.
# `needs converting` raises too, but only over the row's form, so the row is counted as it will be once converted.
Effect = Literal["warns", "spoils", "drops", "raises", "needs converting"]
Refs = dict[Kind, list[MediaRef]]


class Remark(NamedTuple):
    """What a trainer does with a row, to be reported under `rule`."""

    rule: str
    effect: Effect
    message: str
    at: KeyPath = ()
    remedy: str | None = None


@dataclass(slots=True)
class Reading:
    sample: ChatSample
    remarks: list[Remark] = field(default_factory=list)
    unmodelled: str | None = None  # why its length is not known

    @property
    def stop(self) -> Remark | None:
        return next((remark for remark in self.remarks if remark.effect in ("drops", "raises")), None)

    def remark(self, rule: str, effect: Effect, message: str, at: KeyPath = (), remedy: str | None = None) -> "Reading":
        self.remarks.append(Remark(rule, effect, message, at, remedy))
        return self

    def rewrite(self, turns: list[Turn], refs: Refs | None = None) -> None:
        """Take these turns, and fill their slots in order with `refs`, or with the media that the row has."""
        pools = {kind: iter(listed) for kind, listed in (refs or media_of(self.sample)).items()}

        def filled(part: Text | Slot) -> Text | Slot:
            return (
                Slot(part.kind, part.at, part.offset, next(pools[part.kind], None)) if isinstance(part, Slot) else part
            )

        turns = [replace(turn, parts=list(map(filled, turn.parts))) for turn in turns]
        slots = [(index, part) for index, turn in enumerate(turns) for part in turn.parts if isinstance(part, Slot)]
        spare = [ref for pool in pools.values() for ref in pool]
        self.sample = replace(self.sample, turns=turns, slots=slots, spare=spare)

    def spell_out(self, is_text: Callable[[int, Slot], bool], why: str, refs: Refs | None = None) -> None:
        """Take the chosen markers as plain text. `is_text` gets a slot with its turn's index."""
        chosen = [slot for index, slot in self.sample.slots if is_text(index, slot)]
        if not chosen:
            return
        literal = set(map(id, chosen))

        def spelled(part: Text | Slot) -> Text | Slot:
            return Text(MARKERS[part.kind], part.at) if isinstance(part, Slot) and id(part) in literal else part

        self.rewrite([replace(turn, parts=list(map(spelled, turn.parts))) for turn in self.sample.turns], refs)
        if why:
            message = f"{MARKERS[chosen[0].kind]} is trained on as plain text: {why}"
            self.remark("foreign-marker", "warns", message, chosen[0].at)

    def spell_out_outside(self, reads: Callable[[Turn], bool], why: str) -> None:
        """Markers where the trainer does not look. Unless the rest pair up, they stay for the rules to report."""
        turns, slots = self.sample.turns, self.sample.slots
        if all(reads(turns[index]) for index, _ in slots):
            return
        seen = [slot.kind for index, slot in slots if reads(turns[index])]
        if all(seen.count(kind) == len(refs) for kind, refs in media_of(self.sample).items()):
            self.spell_out(lambda index, _: not reads(turns[index]), why)

    def drop_system_column(self) -> None:
        if self.sample.turns[0].at == ("system",):
            self.rewrite(self.sample.turns[1:])


def media_of(sample: ChatSample) -> Refs:
    refs = [slot.ref for _, slot in sample.slots if slot.ref] + sample.spare
    return {kind: [ref for ref in refs if ref.kind == kind] for kind in KINDS}


def is_inline(slot: Slot) -> bool:
    """A typed part that names its own file."""
    return slot.ref is not None and slot.offset is None and slot.ref.at[: len(slot.at)] == slot.at != slot.ref.at


def is_preference(sample: ChatSample) -> bool:
    return any(sample.row.get(key) is not None for key in _REJECTED_KEYS)


def holder(sample: ChatSample, at: KeyPath) -> Row:
    """The object inside the row that holds the value at `at`: a part, a listed item or a turn. Else empty."""
    found = value_at(sample.row, at[:-1]) if len(at) > 1 else None
    return found if isinstance(found, dict) else {}


def plain_text(turn: Turn) -> str:
    return "".join(part.text for part in turn.parts if isinstance(part, Text))
