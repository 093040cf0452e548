"""Media with a caption, or with a question and an answer. Without markers, the media come first."""

from vllint.dialects.assembly import assemble, is_answer
from vllint.dialects.media_refs import listed_media
from vllint.dialects.sample import KINDS, ChatSample, Row, Slot, Turn
from vllint.dialects.turns import plain_turn

_ANSWER_KEYS = ("answer", "caption", "text", "txt")


def read(row: Row) -> ChatSample | None:
    answer_key = next((key for key in _ANSWER_KEYS if isinstance(row.get(key), str)), None)
    has_question = isinstance(row.get("question"), str)
    refs = [ref for kind in KINDS for ref in listed_media(row, kind) or ()]
    has_answer = answer_key is not None or is_answer(row.get("chosen"))
    if not has_answer or not (refs or has_question or answer_key in ("caption", "txt")):
        return None
    at = (answer_key or "chosen",)
    question = (
        plain_turn("user", row["question"], ("question",)) if has_question else Turn("user", [], at, None, "user")
    )
    answer = [plain_turn("assistant", row[answer_key], at)] if answer_key else []
    if answer and not has_question:  # a caption's markers say where the media go, not that the model writes them
        question.parts = [part for part in answer[0].parts if isinstance(part, Slot)]
        answer[0].parts = [part for part in answer[0].parts if not isinstance(part, Slot)]
    if not any(isinstance(part, Slot) for part in question.parts):
        question.parts[:0] = [Slot(ref.kind, ref.at, None, ref) for ref in refs]
    return assemble(row, "caption", [question, *answer])
