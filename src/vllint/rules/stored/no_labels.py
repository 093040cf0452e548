from vllint.core.findings import DraftFinding
from vllint.data.dialects.token_columns import trained_positions
from vllint.measure.row import StoredRow
from vllint.rules.base import LABELLED_ROW, Example, Results, Rule, ids_row


def check(row: StoredRow) -> Results:
    trained = trained_positions(row.sample)
    if trained is not None and (not len(trained) or trained.item(-1) == 0):
        field = "labels" if "labels" in row.sample.row else None
        yield DraftFinding("no token is trained on, so the row's loss is NaN", field)


RULE = Rule(
    name="no-labels",
    severity="error",
    summary="Nothing in the row is trained on",
    doc="""
    Every label is -100, or the loss mask is all zero. A label on the first token does not count, as nothing predicts
    it. A row that stores neither labels nor a loss mask passes, since the collator makes them.
    """,
    remedy="Label the answer. If truncation took it, raise the length limit.",
    failing=Example(ids_row(labels=[-100] * 8)),
    passing=Example(LABELLED_ROW),
    stored=check,
    corrupts=True,
)
