from vllint.core.findings import DraftFinding
from vllint.measure.row import StoredRow
from vllint.rules.base import Example, Results, Rule, ids_row


def check(row: StoredRow) -> Results:
    sample = row.sample
    if not row.markup.spans or sample.key != "input_ids" or not row.context.family.needs_token_types:
        return
    # A row with no grid goes through a collator that runs the processor, and so gets the column.
    has_grids = any(stored.grids for stored in sample.media.values())
    if has_grids and sample.row.get("mm_token_type_ids") is None and sample.row.get("position_ids") is None:
        message = "the row has no mm_token_type_ids; the model raises unless the collator adds them"
        yield DraftFinding(message, "mm_token_type_ids")


RULE = Rule(
    name="missing-column",
    severity="warning",
    summary="A column is absent that the model needs and a collator may not add",
    doc="In transformers 5.27, Qwen2-VL and Qwen3-VL raise on grids without `mm_token_type_ids` or `position_ids`.",
    remedy="Store the processor's mm_token_type_ids, or ignore this rule if your collator builds them.",
    failing=Example(ids_row()),
    passing=Example(ids_row(mm_token_type_ids=[0, 1, 1, 1, 1, 0, 0, 0])),
    stored=check,
    needs_valid_model=True,
)
