from vllint.rules.base import Example, Rule, chat_row
from vllint.rules.length import no_limit, reports

RULE = Rule(
    name="truncated-media",
    severity="error",
    summary="The length limit falls before the end of a media span",
    doc="""
    Truncation drops placeholders but keeps all of the vision encoder's output, so the forward pass raises. The finding
    gives the smallest `--max-length`, and the largest pixel limit, under which the whole row fits. ms-swift's
    truncation strategies `left` and `right` keep every placeholder, but can cut the delimiters and timestamps round
    them.
    """,
    remedy="Raise the length limit, lower the pixel limit, or use a shorter clip.",
    failing=Example(chat_row(), "--max-length 128"),
    passing=Example(chat_row(), "--max-length 512"),
    length=reports("media"),
    skip=no_limit,
    needs_valid_model=True,
    depends_on="length",
)
