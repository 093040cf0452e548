from vllint.rules.base import LABELLED_ROW, Example, Rule
from vllint.rules.length import no_limit, reports

RULE = Rule(
    name="over-length",
    severity="warning",
    summary="The length limit cuts text only",
    doc="""
    The row trains, but without the end of its answer, so it does not teach the model to stop. LLaMA-Factory cuts
    questions and answers separately, and may cut the assistant header too.
    """,
    remedy="Raise the length limit, or shorten the row.",
    failing=Example(LABELLED_ROW, "--max-length 7"),
    passing=Example(LABELLED_ROW, "--max-length 8"),
    length=reports("text"),
    skip=no_limit,
    needs_valid_model=True,
    depends_on="length",
)
