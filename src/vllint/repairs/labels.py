"""Stop taking loss on placeholders."""

from typing import Any, cast

from vllint.dialects.token_columns import IGNORED_LABEL, LOSS_MASKS, column, is_sequence
from vllint.measure.measurement import AnyRow, StoredRow
from vllint.repairs.base import Edit


def repair(any_row: AnyRow) -> Edit:
    row = cast(StoredRow, any_row)
    changed = dict(row.sample.row)

    def masked(values: Any, ignored: int) -> list[Any]:
        if is_sequence(values[0]):
            return [masked(values[0], ignored)]
        result = list(values) if isinstance(values, list) else values.tolist()
        for span in row.markup.spans:
            result[span.start : span.stop] = [type(result[0])(ignored)] * (span.stop - span.start)
        return result

    for key in ("labels", *LOSS_MASKS):
        if column(row.sample, key) is not None:
            changed[key] = masked(changed[key], IGNORED_LABEL if key == "labels" else 0)
    return Edit(changed, "no loss on placeholders", unsafe=True)
