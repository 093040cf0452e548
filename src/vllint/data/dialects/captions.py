"""Reads media with a caption, or with a question and an answer. Without markers, the media come first."""

from vllint.data.dialects.answers import benchmark_answer, first_answer
from vllint.data.dialects.assembly import assemble, is_answer
from vllint.data.dialects.media_refs import listed_media
from vllint.data.dialects.sample import ChatSample, MediaRef, Row, Slot, Text, Turn
from vllint.data.dialects.turns import plain_turn
from vllint.media.kinds import KINDS, MODALITIES, kind_of_file

_QUESTION_KEYS = ("question", "problem")
_ANSWER_KEYS = ("answer", "solution")
_CAPTION_KEYS = ("caption", "text", "txt")

FILE_KEY = "file_name"


def read(row: Row) -> ChatSample | None:
    question_key = next((key for key in _QUESTION_KEYS if isinstance(row.get(key), str)), None)
    answer = first_answer(row, _ANSWER_KEYS) or (benchmark_answer(row) if question_key else None)
    answer = answer or first_answer(row, _CAPTION_KEYS)
    refs = [ref for kind in KINDS for ref in listed_media(row, kind) or ()] or _named_file(row)
    if answer is None and not is_answer(row.get("chosen")):
        return None
    at = answer.at if answer else ("chosen",)
    if not (refs or question_key or at[0] in ("caption", "txt")):
        return None
    question = (
        plain_turn("user", row[question_key], (question_key,)) if question_key else Turn("user", [], at, None, "user")
    )
    listed = {ref.kind for ref in refs}

    def is_place(part: Text | Slot) -> bool:
        return isinstance(part, Slot) and (part.kind in listed or not MODALITIES[part.kind].is_optional)

    if answer and not question_key:  # a caption's markers say where the media go, not that the model writes them
        question.parts = list(filter(is_place, answer.parts))
        answer.parts = [part for part in answer.parts if not is_place(part)]
    if not any(map(is_place, question.parts)):
        question.parts[:0] = [Slot(ref.kind, ref.at, None, ref) for ref in refs]
    return assemble(row, "caption", [question, *([answer] if answer else [])])


def _named_file(row: Row) -> list[MediaRef]:
    """The file under `file_name`, as the metadata of a `datasets` image or video folder names it."""
    name = row.get(FILE_KEY)
    kind = kind_of_file(name) if isinstance(name, str) else None
    return [MediaRef(kind, name, (FILE_KEY,))] if kind else []
