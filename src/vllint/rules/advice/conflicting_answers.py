"""Find rows that answer the same question about the same media differently."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from vllint.core.findings import DraftFinding
from vllint.measure.pack import members_of
from vllint.measure.row import AnyRow
from vllint.rules.advice.pairs import Pair, comparing
from vllint.rules.base import Example, NotedFile, Rule
from vllint.rules.duplicates.answers import closed_answer, differ, shown
from vllint.rules.duplicates.content import SOLUTIONS, VERDICTS, Content, key_of
from vllint.rules.duplicates.keys import Member, RowKey
from vllint.rules.duplicates.ledger import MASK
from vllint.rules.duplicates.matching import groups
from vllint.rules.examples import chat_row


def row_keys(contents: list[Content], row: AnyRow, _: list[DraftFinding]) -> list[RowKey]:
    """A key for each closed answer, made of all that comes before it."""
    keys: list[RowKey] = []
    for place, content in enumerate(contents):
        turns = content.turns
        if content.outcome and turns and turns[-1][0] == "user":
            turns = [*turns, ("assistant", _solution(members_of(row)[place].value))]
        for index, (role, words) in enumerate(turns):
            if role != "assistant" or not index or not turns[index - 1][1] or not (answer := closed_answer(words)):
                continue
            if content.is_whole and not (content.outcome and _is_bad_example(members_of(row)[place].value)):
                marks = tuple([mark for medium in content.media for mark in medium.marks])
                key = key_of(answer[0], content.setting, *chain.from_iterable(turns[:index]))
                keys.append((key, marks, key_of(*answer) & MASK, answer))
    return keys


def _solution(row: dict[str, Any]) -> str:
    """The expected answer of an RL prompt."""
    value = next((row[key] for key in SOLUTIONS if row.get(key) is not None), "")
    value = value.get("ground_truth") if isinstance(value, dict) else value
    return str(value) if isinstance(value, str | int | float) else ""


def _is_bad_example(row: dict[str, Any]) -> bool:
    """Whether the row marks its answer as wrong, as KTO allows."""
    return any(str(row.get(key)).lower() in ("false", "0") for key in VERDICTS)


def pairs(files: list[NotedFile]) -> Iterator[Pair]:
    for group in groups(files, across=False):
        firsts: dict[tuple[int, ...], Member] = {}
        for member in group:
            first = firsts.setdefault(member.content, member)
            if differ(first.value, member.value) and (first.file, first.row) != (member.file, member.row):
                question = "the same question"
                if member.signs:
                    is_exact = member.signs == first.signs
                    question += " about the same media" if is_exact else " about a picture that looks the same"
                message = f"the answer is {shown(member.value)}, but {{}} answers {shown(first.value)} to {question}"
                yield Pair(member, first, message)


_ASKED = "<image>Is there a cat?"

RULE = Rule(
    name="conflicting-answers",
    severity="warning",
    summary="An earlier row gives another closed answer to the same question about the same media",
    doc="""
    A closed answer is yes or no, an option's letter or a number. It may stand inside `<answer>` or `\\boxed{}`, or be
    an RL prompt's solution. Everything before it must be the same, so a later turn conflicts only after the same
    history. Two captions are no conflict, nor are rejected answers, or those that KTO marks as wrong.
    """,
    remedy="Correct the wrong answer, or delete both rows.",
    failing=Example((chat_row(_ASKED, "Yes."), chat_row(_ASKED, "no")), "--extend-select quality"),
    passing=Example((chat_row(answer="A cat."), chat_row(answer="A kitten.")), "--extend-select quality"),
    dataset=comparing(row_keys, pairs),
    is_advice=True,
    analyses="content",
)
