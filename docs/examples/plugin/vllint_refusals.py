"""An example plugin for vllint: a rule that finds answers which claim not to see the image."""

import re
from collections.abc import Iterator

from vllint.plugin import ChatRow, DraftFinding, Rule, turns

REFUSAL = re.compile(r"I (cannot|can't|am unable to) (see|view) (the |any )?(image|video)s?", re.IGNORECASE)


def check(row: ChatRow) -> Iterator[DraftFinding]:
    for turn in turns(row):
        if turn.role == "assistant" and (match := REFUSAL.search(turn.text)):
            yield DraftFinding(f"the answer says {match[0]!r}", turn.field)


RULE = Rule(
    name="refused-media",
    severity="error",
    summary="An answer claims that the model can't see images or videos",
    doc="Answers from a text-only model leave such rows. They teach a vision-language model to ignore its input.",
    remedy="Generate the answer again with a model that gets the image, or delete the row.",
    chat=check,
    shares_structures=True,  # optional, for speed: it reads the row only through turns(), media() and row.value
)
