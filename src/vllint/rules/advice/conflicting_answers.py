import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from vllint.core.findings import DraftFinding
from vllint.measure.pack import members_of
from vllint.measure.row import AnyRow
from vllint.rules.advice.pairs import Pair, comparing
from vllint.rules.base import Example, Rule, chat_row
from vllint.rules.duplicates.content import SOLUTIONS, VERDICTS, Content, RowKey, key_of
from vllint.rules.duplicates.ledger import MASK
from vllint.rules.duplicates.matching import Member

Answer = tuple[str, str]  # its sort and its value. Answers of different sorts are not compared

_LONGEST = 200
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_TRUTHS = {"yes": "yes", "true": "yes", "是": "yes", "是的": "yes", "no": "no", "false": "no", "否": "no", "不是": "no"}
_FINAL = re.compile(r"(?s:.*)(?:<answer>([^<]{1,200})</answer>|\\boxed\{([^{}]{1,200})\}|\n#### (.{1,200})\Z)")
_LEAD = re.compile(r"(?:the )?(?:(?:final|correct) )?(?:answer|option)(?: is\b:?|:)\s*", re.IGNORECASE)
_TRUTH = re.compile(rf"({'|'.join(_TRUTHS)})(?:\Z|[,!]\s|\.\s(?!\d)|[\uff0c\u3002])", re.IGNORECASE)
_LETTER = re.compile(r"\(?([A-Ha-h])\)?\Z|\(?([A-H])[.):]\s+\S")
_NUMBER = re.compile(r"([-+]?(?:\d{1,3}(?:,\d{3}){1,6}|\d{1,20})(?:\.\d{1,20})?) ?(%?)", re.ASCII)


def closed_answer(text: str) -> Answer | None:
    """The yes or no, the option's letter or the number that a text answers with, if any."""
    if "<" in text or "\\" in text or "#" in text:
        text = text.rpartition("</think>")[2]
        if final := _FINAL.match(text):
            text = final[1] or final[2] or final[3]
    return _short_answer(text) if len(text) <= _LONGEST else None


@lru_cache(maxsize=1024)
def _short_answer(text: str) -> Answer | None:
    text = text.strip().rstrip(".!\u3002").strip("*$ ")
    if lead := _LEAD.match(text):
        text = text[lead.end() :].strip("*$ ")
    if truth := _TRUTH.match(text):
        return "truth", _TRUTHS[truth[1].casefold()]
    if letter := _LETTER.match(text):
        return "letter", (letter[1] or letter[2]).upper()
    if number := _NUMBER.fullmatch(text):
        return "number" + number[2], _plain(number[1].replace(",", ""))
    return ("number", str(_WORDS.index(text.lower()))) if text.lower() in _WORDS else None


def _plain(number: str) -> str:
    whole, _, fraction = number.lstrip("+-").partition(".")
    digits = f"{int(whole)}.{fraction}".rstrip("0").rstrip(".")
    return f"-{digits}" if number[0] == "-" and digits != "0" else digits


def differ(first: Answer, second: Answer) -> bool:
    """Whether two answers of one sort contradict each other. 3.14 does not contradict 3.1416."""
    if first == second or not (first[0].startswith("number") and "." in first[1] and "." in second[1]):
        return first != second
    places = min(len(one[1].partition(".")[2]) for one in (first, second))
    return abs(float(first[1]) - float(second[1])) > 0.5001 * 10.0**-places


def _shown(answer: Answer) -> str:
    return f"{answer[1]}%" if answer[0] == "number%" else answer[1]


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


def pairs(group: Iterable[Member]) -> Iterator[Pair]:
    firsts: dict[tuple[int, ...], Member] = {}
    for member in group:
        first = firsts.setdefault(member.content, member)
        if differ(first.value, member.value) and (first.file, first.row) != (member.file, member.row):
            answer, earlier = _shown(member.value), _shown(first.value)
            message = f"the answer is {answer}, but {{}} answers {earlier} to the same question"
            if member.signs:
                is_exact = member.signs == first.signs
                message += " about the same media" if is_exact else " about a picture that looks the same"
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
