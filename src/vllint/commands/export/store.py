"""The encoded rows, kept on disk to be read in the trainer's order."""

import marshal
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from vllint.commands.export import row_status
from vllint.commands.export.base import ENCODED_ROWS
from vllint.commands.export.drawing import Drawing, first_rows
from vllint.core.errors import NotWrittenError
from vllint.data.dialects.sample import Ints
from vllint.engine.execution import Execution
from vllint.measure.trainer.sampler import NO_SEQUENCE

_BATCH_ROWS, _BATCH_BYTES = 1000, 2**21


class Store(AbstractContextManager["Store"]):
    """A temporary file of encoded rows, with each row's status and length in memory."""

    def __init__(self, execution: Execution) -> None:
        firsts = first_rows(execution)
        self._file = tempfile.TemporaryFile(dir=execution.plan.scratch)  # noqa: SIM115
        status, lengths, shapes, self._ends = (array(kind, [0]) * firsts[-1] for kind in "biiq")
        self._known, position = dict[tuple[tuple[str, str], ...], int](), 0
        for first, file in zip(firsts, execution.files, strict=False):
            for row, _, (own_status, length, forms, content) in file.entries(ENCODED_ROWS):
                position += self._file.write(content)
                status[first + row], lengths[first + row], self._ends[first + row] = own_status, length, position
                shapes[first + row] = self._known.setdefault(forms, len(self._known))
        self.status, self.lengths, self._shapes = map(np.asarray, (status, lengths, shapes))

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def forms(self, rows: Ints) -> dict[str, set[str]]:
        """The forms that each column has in these rows."""
        known, by_column = list(self._known), dict[str, set[str]]()
        shapes = np.bincount(self._shapes[rows]).nonzero()[0].tolist()
        for column, form in sorted({pair for shape in shapes for pair in known[shape]}):
            by_column.setdefault(column, set()).add(form)
        return by_column

    def splits(self, drawing: Drawing) -> Iterator[tuple[str, Ints]]:
        """Yield each split's name and the rows that the trainer draws, including those that it then drops."""
        for name, drawn in drawing.splits.items():
            rows = drawing.rows(drawn)
            if not np.isin(self.status[rows], (row_status.KEPT, row_status.UNREAD, row_status.DROPPED)).all():
                raise NotWrittenError("the trainer would draw rows that the scan did not read")
            yield name, rows

    def sequence_lengths(self, rows: Ints) -> Ints:
        return np.where(self.status[rows] == row_status.KEPT, self.lengths[rows], NO_SEQUENCE)

    def singly(self, rows: Ints) -> Iterator[list[int]]:
        """Each row that is kept, as a group of its own."""
        for start in range(0, len(rows), _BATCH_ROWS):
            some = rows[start : start + _BATCH_ROWS]
            yield from some[self.status[some] == row_status.KEPT].reshape(-1, 1).tolist()

    def batches(self, groups: Iterable[list[int]], each: int = 0) -> Iterator[list[list[Any]]]:
        """The contents of those groups of rows, a few megabytes at a time. A group also takes `each` bytes."""
        batch, size = [], 0
        for group in groups:
            contents = list(map(self._content, group))
            batch.append(list(map(marshal.loads, contents)))
            if (size := size + each + sum(map(len, contents))) >= _BATCH_BYTES or len(batch) == _BATCH_ROWS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _content(self, row: int) -> bytes:
        start = self._file.seek(self._ends[row - 1] if row else 0)
        return self._file.read(self._ends[row] - start)
