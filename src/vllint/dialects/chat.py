"""Conversations: `messages` with roles and content, or ShareGPT and LLaVA `conversations`."""

from vllint.dialects.assembly import assemble
from vllint.dialects.sample import ChatSample, Row
from vllint.dialects.turns import TURN_KEYS, read_turns

# What an RL prompt keeps beside it, for the reward.
_REWARDS = ("solution", "reward_model", "ground_truth")


def read(row: Row) -> ChatSample | None:
    for key in TURN_KEYS:
        if row.get(key) is not None:
            sample = assemble(row, "messages" if key == "messages" else "sharegpt", read_turns(row[key], (key,)))
            sample.prompt_only = sample.turns[-1].role == "user" and any(row.get(name) is not None for name in _REWARDS)
            return sample
    return None
