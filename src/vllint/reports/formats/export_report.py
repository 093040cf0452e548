"""The output of `export`: what it wrote, and how to train on it."""

from vllint.commands.export.writing import ExportResult
from vllint.core.messages import counted, printable
from vllint.measure.trainer.registry import trainer_class

_MOST_LISTED = 10


def text(result: ExportResult, makes: str, how: str) -> str:
    """`makes` names what was written, and `how` tells how to train on it."""
    lines = [f"Wrote {makes} to {result.output}."]
    lines += [f"  {counted(rows, 'row')} in {place}" for place, rows in list(result.rows.items())[:_MOST_LISTED]]
    if (more := len(result.rows) - _MOST_LISTED) > 0:
        lines.append(f"  and {counted(more, 'more file')}")
    if result.packs is not None:
        lines.append(f"The training rows are in {counted(result.packs, 'pack')}.")
    if result.dropped_rows:
        lines.append(f"Left out, as the trainer does: {counted(result.dropped_rows, 'row')}. `vllint scan` says why.")
    made_for = f"It is for {trainer_class(result.trainer).title}, under transformers {result.transformers}."
    return "\n".join(map(printable, [*lines, *result.notes, made_for, how, "", *result.config_lines]))
