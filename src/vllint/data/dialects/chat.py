"""Reads conversations: a list of turns (messages, ShareGPT), or a question and its answer in separate columns."""

from vllint.data.dialects.assembly import answer_turns, assemble, holds_turns
from vllint.data.dialects.captions import benchmark_answer
from vllint.data.dialects.media_refs import listed_slots
from vllint.data.dialects.sample import ChatSample, NotASampleError, Row, Slot, Text, Turn
from vllint.data.dialects.turns import PAIRS_KEY, TURN_KEYS, plain_turn, read_turns, split_at_markers
from vllint.media.kinds import KINDS

# What an RL prompt keeps beside it, for the reward.
_REWARDS = ("solution", "reward_model", "ground_truth")


def read_messages(row: Row) -> ChatSample | None:
    for key in TURN_KEYS:
        if row.get(key) is not None:
            sample = assemble(row, "messages" if key == "messages" else "sharegpt", read_turns(row[key], (key,)))
            sample.prompt_only = sample.turns[-1].role == "user" and any(row.get(name) is not None for name in _REWARDS)
            return sample
    return None


def read_alpaca(row: Row) -> ChatSample | None:
    if row.get("instruction") is None:
        return None
    question = plain_turn("user", row["instruction"], ("instruction",))
    if (more := row.get("input")) and isinstance(more, str):
        between = [Text("\n", ("instruction",))] if row["instruction"] else []
        question.parts += [*between, *split_at_markers(more, ("input",))]
    return assemble(row, "alpaca", [*history_in(row), question, *_answer(row, "output", "response")])


def read_query(row: Row) -> ChatSample | None:
    if not isinstance(row.get("query"), str):
        return None
    question = plain_turn("user", row["query"], ("query",))
    turns = [*history_in(row), question]
    answer = _answer(row, "response", "answer", "output")
    if answer or (label := benchmark_answer(row)) is None:
        return assemble(row, "query", turns + answer)
    # A benchmark's question has no markers, and its media come first.
    if not any(isinstance(part, Slot) for turn in turns for part in turn.parts):
        question.parts[:0] = listed_slots(row, KINDS)
    return assemble(row, "caption", [*turns, label])


def read_prompt(row: Row) -> ChatSample | None:
    """Read a prompt with or without a completion, or a preference row whose two conversations each hold the prompt."""
    prompt = row.get("prompt")
    if not isinstance(prompt, str | list):
        whole = holds_turns(row.get("chosen")) and holds_turns(row.get("rejected"))
        return assemble(row, "prompt", []) if whole else None
    is_content = isinstance(prompt, str) or (prompt and not holds_turns(prompt))
    turns = [plain_turn("user", prompt, ("prompt",))] if is_content else read_turns(prompt, ("prompt",))
    sample = assemble(row, "prompt", turns + _answer(row, "completion", "response"))
    # An RL prompt: the policy writes the answer.
    sample.prompt_only = sample.turns[-1].at[0] == "prompt" and sample.turns[-1].role != "assistant"
    return sample


def _answer(row: Row, *keys: str) -> list[Turn]:
    for key in keys:
        if row.get(key) is not None:
            return answer_turns(row, key)
    return []


def history_in(row: Row, key: str = "history") -> list[Turn]:
    history = row.get(key) or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise NotASampleError("history should be a list of [question, answer] pairs", (key,))
    return [
        plain_turn(role, pair[side], (key, index, side))
        for index, pair in enumerate(history)
        for side, role in enumerate(("user", "assistant"))
    ]


def read_pairs(row: Row) -> ChatSample | None:
    """Read the question-answer pairs of The Cauldron and FineVision. Without markers, the media come first."""
    pairs = row.get(PAIRS_KEY)
    first = pairs[0] if isinstance(pairs, list) and pairs else None
    if not isinstance(first, dict) or ("user" not in first and "assistant" not in first):
        return None
    turns = read_turns(pairs, (PAIRS_KEY,))
    marked = {part.kind for turn in turns for part in turn.parts if isinstance(part, Slot)}
    slots = listed_slots(row, [kind for kind in KINDS if kind not in marked])
    if question := next((turn for turn in turns if turn.role == "user"), None):
        question.parts[:0] = slots
    return assemble(row, "pairs", turns)
