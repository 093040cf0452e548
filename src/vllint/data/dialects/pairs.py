"""Reads The Cauldron and FineVision, whose `texts` holds question-answer pairs. Without markers, media come first."""

from typing import Any

from vllint.data.dialects.assembly import assemble
from vllint.data.dialects.media_refs import listed_slots
from vllint.data.dialects.sample import ChatSample, Row, Slot
from vllint.data.dialects.turns import PAIRS_KEY, read_turns
from vllint.media.kinds import KINDS


def read(row: Row) -> ChatSample | None:
    if not _holds_pairs(row.get(PAIRS_KEY)):
        return None
    turns = read_turns(row[PAIRS_KEY], (PAIRS_KEY,))
    marked = {part.kind for turn in turns for part in turn.parts if isinstance(part, Slot)}
    slots = listed_slots(row, [kind for kind in KINDS if kind not in marked])
    if question := next((turn for turn in turns if turn.role == "user"), None):
        question.parts[:0] = slots
    return assemble(row, "pairs", turns)


def _holds_pairs(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("user" in first or "assistant" in first)
