"""The answer of a row that keeps its question in a column, as the VQA benchmarks do."""

from collections.abc import Iterable
from typing import Any

from vllint.data.dialects.media_refs import MEDIA_COLUMNS
from vllint.data.dialects.sample import KeyPath, Row, Text, Turn
from vllint.data.dialects.turns import plain_turn

AGREED_KEY = "multiple_choice_answer"  # VQAv2's: the commonest of its `answers`
_LIST_KEY = "answers"  # also of DocVQA, TextVQA and OK-VQA
_JUDGED = ("completion", "response", "output", "text", "chosen")  # beside these, a label is a verdict on them


def benchmark_answer(row: Row) -> Turn | None:
    """The answer in a benchmark's own column. `label` is one only in a row like ChartQA's: a text about media."""
    if answer := first_answer(row, (AGREED_KEY, _LIST_KEY)):
        return answer
    if not isinstance(row.get("label"), str | list) or any(row.get(key) is not None for key in _JUDGED):
        return None
    return first_answer(row, ("label",)) if any(row.get(key) is not None for key in MEDIA_COLUMNS) else None


def first_answer(row: Row, keys: Iterable[str]) -> Turn | None:
    return next(filter(None, (_answer(row.get(key), key) for key in keys)), None)


def _answer(value: Any, key: str) -> Turn | None:
    if isinstance(value, str):
        return plain_turn("assistant", value, (key,))
    if isinstance(value, int | float):
        return Turn("assistant", [Text(str(value), (key,))], (key,), None, "assistant")
    if not (choices := _choices(value, key)) or not all(isinstance(text, str) for text, _ in choices):
        return None
    # Of several answers one is drawn in training, so the longest stands for them.
    return plain_turn("assistant", *max(choices, key=lambda choice: len(choice[0])))


def _choices(value: Any, key: str) -> list[tuple[Any, KeyPath]]:
    """The answers in a list of texts, a list of objects with an `answer`, or a `datasets.Sequence` of those."""
    if key == _LIST_KEY and isinstance(value, dict) and isinstance(value.get("answer"), list):
        return [(text, (key, "answer", index)) for index, text in enumerate(value["answer"])]
    if not isinstance(value, list):
        return []
    choices: list[tuple[Any, KeyPath]] = []
    for index, choice in enumerate(value):
        is_object = key == _LIST_KEY and isinstance(choice, dict)
        choices.append((choice.get("answer"), (key, index, "answer")) if is_object else (choice, (key, index)))
    return choices
