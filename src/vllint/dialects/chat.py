"""Conversations: `messages` with roles and content, or ShareGPT and LLaVA `conversations`."""

from vllint.dialects.assembly import assemble
from vllint.dialects.sample import ChatSample, Row
from vllint.dialects.turns import TURN_KEYS, read_turns


def read(row: Row) -> ChatSample | None:
    for key in TURN_KEYS:
        if row.get(key) is not None:
            return assemble(row, "messages" if key == "messages" else "sharegpt", read_turns(row[key], (key,)))
    return None
