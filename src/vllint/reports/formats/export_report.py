"""What `export` wrote, and how to train on it."""

from collections.abc import Iterator

from vllint.commands.export.writing import ExportResult
from vllint.core.messages import counted, printable
from vllint.measure.trainer.registry import trainer_class

_MOST_LISTED = 10


def text(result: ExportResult, makes: str, how: str) -> str:
    return "\n".join(map(printable, _lines(result, makes, how)))


def _lines(result: ExportResult, makes: str, how: str) -> Iterator[str]:
    yield f"Wrote {makes} to {result.output}."
    for place, rows in list(result.rows.items())[:_MOST_LISTED]:
        yield f"  {counted(rows, 'row')} in {place}"
    if (more := len(result.rows) - _MOST_LISTED) > 0:
        yield f"  and {counted(more, 'more file')}"
    if result.packs is not None:
        yield f"The training rows are in {counted(result.packs, 'pack')}."
    if result.dropped_rows:
        yield f"Left out, as the trainer does: {counted(result.dropped_rows, 'row')}. `vllint scan` says why."
    yield from result.notes
    yield f"It is for {trainer_class(result.trainer).title}, under transformers {result.transformers}."
    yield how
    yield ""
    yield from result.config_lines
