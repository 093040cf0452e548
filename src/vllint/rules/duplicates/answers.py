"""Read and compare closed answers: yes or no, an option's letter, or a number."""

import re
from functools import lru_cache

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


def shown(answer: Answer) -> str:
    return f"{answer[1]}%" if answer[0] == "number%" else answer[1]
