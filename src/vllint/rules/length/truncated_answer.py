from vllint.rules.base import LABELLED_ROW, Example, Rule
from vllint.rules.length import no_limit, reports

RULE = Rule(
    name="truncated-answer",
    severity="error",
    summary="The length limit leaves no trained token",
    doc="The media survive, but every label is cut off, and a batch of such rows has a NaN loss.",
    remedy="Raise the length limit, lower the pixel limit, or shorten the question.",
    failing=Example(LABELLED_ROW, "--max-length 6"),
    passing=Example(LABELLED_ROW, "--max-length 8"),
    length=reports("answer"),
    skip=no_limit,
    needs_valid_model=True,
    corrupts=True,
    depends_on="length",
)
