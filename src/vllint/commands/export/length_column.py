"""A copy of the data in its own form, with each row's `length` as `vllint count` gives it."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass

from vllint.commands.export import row_status
from vllint.commands.export.base import ENCODED_ROWS, EncodedRow, Encoder, Exporter, UnfitRowError, Written, places_of
from vllint.commands.export.listing import Listing
from vllint.core.findings import Unchecked
from vllint.core.messages import counted
from vllint.data.containers.base import Change, Record, Source
from vllint.data.containers.delimited import Delimited
from vllint.engine.execution import Execution
from vllint.engine.plan import Plan
from vllint.measure import branches
from vllint.measure.length import NO_VOCABULARY, exact_length
from vllint.measure.row import AnyRow, Context
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.registry import is_plain
from vllint.models.transformers_versions import Quirk

COLUMN = "length"
_KEEP_COLUMNS = "remove_unused_columns: false"  # or the column is gone before the sampler looks for it
_TABLES = ("Parquet", "Arrow", "a save_to_disk folder")


@dataclass(frozen=True)
class LengthColumn(Exporter):
    """The default exporter."""

    makes = f"a copy with a `{COLUMN}` column"
    length_column = COLUMN

    def refusals(self, plan: Plan, trainer: Trainer) -> Iterator[str]:
        for source in (one.source for one in plan.inputs):
            if not source.is_json and not isinstance(source, Delimited) and source.form not in _TABLES:
                yield f"{source.path} is {source.form}, which can't be given a column; save it as Parquet or JSON"

    def encoder(self, context: Context, source: Source) -> Encoder:
        def encode(record: Record, row: AnyRow) -> EncodedRow:
            if not isinstance(record.value, dict):
                raise UnfitRowError("the row is a list, which has no columns")
            lengths = []
            for branch in branches(row):
                if isinstance(length := exact_length(branch) or NO_VOCABULARY, Unchecked):
                    raise UnfitRowError(length.reason)
                lengths.append(length)
            if type(record.value.get(COLUMN)) not in (int, type(None)):
                raise UnfitRowError(f"the row has a `{COLUMN}` of another meaning; rename it")
            return row_status.KEPT, max(lengths), (), b""

        return encode

    def write(self, execution: Execution, listing: Listing, folder: str) -> Written:
        written = Written()
        for file, place in zip(execution.files, places_of(execution.plan), strict=True):
            os.makedirs(os.path.dirname(path := os.path.join(folder, place)), exist_ok=True)
            lengths = (length for _, _, (_, length, _, _) in file.entries(ENCODED_ROWS))
            if file.source.is_json:
                _copy_json(file.source, lengths, path)
            elif isinstance(file.source, Delimited):
                _copy_cells(file.source, lengths, path)
            else:
                from vllint.commands.export.tables import copy_table

                copy_table(file.source, COLUMN, lengths, path)
            written.outputs[place] = file.tally.rows
        _list_splits(execution, list(written.outputs), folder)
        if replaced := sum(COLUMN in file.tally.columns for file in execution.files):
            written.notes.append(f"The `{COLUMN}` column of {counted(replaced, 'file')} was counted anew.")
        statuses = (status for file in execution.files for _, _, (status, *_) in file.entries(ENCODED_ROWS))
        if unread := sum(status != row_status.KEPT for status in statuses):
            written.notes.append(f"{counted(unread, 'row')} that the trainer leaves out got the length 0.")
        if is_plain(execution.plan.settings.trainer) and any(file.relative_path for file in execution.files):
            written.notes.append("Media paths are as they were, so a scan of the copy may need --media-root.")
        return written

    def next_step(self, plan: Plan, trainer: Trainer, folder: str, written: Written) -> tuple[str, list[str]]:
        is_flag = Quirk.GROUPING_IS_A_FLAG in trainer.quirks
        grouping = "group_by_length: true" if is_flag else "train_sampling_strategy: group_by_length"
        if not trainer.uses_hf_trainer:
            return "Train on these in place of their sources:", [os.path.join(folder, one) for one in written.outputs]
        how = f"Train on the files in {folder}. To batch rows of like length, give the Trainer:"
        return how, [grouping, _KEEP_COLUMNS]


def _list_splits(execution: Execution, places: list[str], folder: str) -> None:
    """Make the copied splits of a saved DatasetDict one DatasetDict again."""
    splits: dict[str, list[str]] = {}
    for file, place in zip(execution.files, places, strict=True):
        if getattr(file.source, "is_split", False):
            splits.setdefault(os.path.dirname(place), []).append(os.path.basename(place))
    for parent, names in splits.items():
        from vllint.commands.export.saved import write_splits

        write_splits(os.path.join(folder, parent), names)


def _copy_json(source: Source, lengths: Iterator[int], path: str) -> None:
    """Copy a JSON file with each row's length. All else stays byte for byte."""

    def changed(record: Record, length: int) -> bytes:
        if COLUMN in record.value:
            return source.encode(record, record.value | {COLUMN: length})
        body = record.raw[: record.raw.rindex(b"}")].rstrip()
        comma = b", " if record.value else b""
        return b'%s%s"%s": %d%s' % (body, comma, COLUMN.encode(), length, record.raw[len(body) :])

    pairs = zip(source.all_rows(), lengths, strict=True)
    changes = (Change(record.start, record.stop, changed(record, length)) for record, length in pairs)
    with open(path, "wb") as file:
        source.rewrite(changes, lambda _: file, None)


def _copy_cells(source: Delimited, lengths: Iterator[int], path: str) -> None:
    def with_cell(line: bytes, cell: object, missing: int = 0) -> bytes:
        body = line.rstrip(b"\r\n")
        return body + f"{source.delimiter * (1 + missing)}{cell}".encode() + (line[len(body) :] or b"\n")

    with open(path, "wb") as file, source.writer(file) as write:
        has_column = COLUMN in source.names
        if source.encoding != "utf-8":
            write("\ufeff".encode())
        write(source.header if has_column else with_cell(source.header, COLUMN))
        for record, length in zip(source.all_rows(), lengths, strict=True):
            cells = next(csv.reader(io.StringIO(record.raw.decode(), newline=""), delimiter=source.delimiter))
            if has_column or len(cells) > len(source.names):
                cells = (cells + [""] * len(source.names))[: len(source.names)]
                if has_column:
                    cells[source.names.index(COLUMN)] = str(length)
                else:
                    cells.append(str(length))
                csv.writer(line := io.StringIO(), delimiter=source.delimiter).writerow(cells)
                write(line.getvalue().encode())
            else:
                write(with_cell(record.raw, length, len(source.names) - len(cells)))
