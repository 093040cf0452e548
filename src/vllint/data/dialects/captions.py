"""Reads media with a caption, or with a question and an answer as in VQA. Without markers, the media come first."""

from collections.abc import Iterable
from typing import Any

from vllint.data.dialects.assembly import assemble, is_answer
from vllint.data.dialects.media_refs import MEDIA_COLUMNS, listed_media
from vllint.data.dialects.sample import ChatSample, KeyPath, MediaRef, Row, Slot, Text, Turn
from vllint.data.dialects.turns import plain_turn
from vllint.media.kinds import KINDS, MODALITIES, kind_of_file

_QUESTION_KEYS = ("question", "problem")
_ANSWER_KEYS = ("answer", "solution")
_CAPTION_KEYS = ("caption", "text", "txt")
FILE_KEY = "file_name"
AGREED_KEY = "multiple_choice_answer"  # VQAv2's: the commonest of its `answers`
_LIST_KEY = "answers"  # also of DocVQA, TextVQA and OK-VQA
_JUDGED = ("completion", "response", "output", "text", "chosen")  # beside these, a label is a verdict on them


def read(row: Row) -> ChatSample | None:
    question_key = next((key for key in _QUESTION_KEYS if isinstance(row.get(key), str)), None)
    answer = _first_answer(row, _ANSWER_KEYS) or (benchmark_answer(row) if question_key else None)
    answer = answer or _first_answer(row, _CAPTION_KEYS)
    refs = [ref for kind in KINDS for ref in listed_media(row, kind) or ()] or _named_file(row)
    if answer is None and not is_answer(row.get("chosen")):
        return None
    at = answer.at if answer else ("chosen",)
    if not (refs or question_key or at[0] in ("caption", "txt")):
        return None
    question = Turn("user", [], at, None, "user")
    if question_key:
        question = plain_turn("user", row[question_key], (question_key,))
    listed = {ref.kind for ref in refs}

    def is_place(part: Text | Slot) -> bool:
        return isinstance(part, Slot) and (part.kind in listed or not MODALITIES[part.kind].is_optional)

    if answer and not question_key:  # a caption's markers say where the media go, not that the model writes them
        question.parts = list(filter(is_place, answer.parts))
        answer.parts = [part for part in answer.parts if not is_place(part)]
    if not any(map(is_place, question.parts)):
        question.parts[:0] = [Slot(ref.kind, ref.at, None, ref) for ref in refs]
    return assemble(row, "caption", [question, answer] if answer else [question])


def _named_file(row: Row) -> list[MediaRef]:
    """The file under `file_name`, as the metadata of a `datasets` image or video folder names it."""
    name = row.get(FILE_KEY)
    kind = kind_of_file(name) if isinstance(name, str) else None
    return [MediaRef(kind, name, (FILE_KEY,))] if kind else []


def benchmark_answer(row: Row) -> Turn | None:
    """The answer in a benchmark's own column. `label` is one only in a row like ChartQA's: a text about media."""
    if answer := _first_answer(row, (AGREED_KEY, _LIST_KEY)):
        return answer
    if not isinstance(row.get("label"), str | list) or any(row.get(key) is not None for key in _JUDGED):
        return None
    return _first_answer(row, ("label",)) if any(row.get(key) is not None for key in MEDIA_COLUMNS) else None


def _first_answer(row: Row, keys: Iterable[str]) -> Turn | None:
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
