"""The rows that the trainer draws from a run's files. This is all that is held for each row: a few numbers."""

from itertools import accumulate

import numpy as np

from vllint.dialects.sample import Ints
from vllint.exporting import fates
from vllint.exporting.listing import Dataset, Listing
from vllint.runner import Run
from vllint.trainers.feed import Pool, joined


def first_rows(run: Run) -> list[int]:
    """A run's rows are numbered through its files. This gives where each file starts, and then the end."""
    return list(accumulate((file.tally.rows for file in run.files), initial=0))


class Drawing:
    """A draw numbers the rows through the datasets, in which a file may stand twice."""

    def __init__(self, run: Run, listing: Listing, fate: Ints) -> None:
        self._run, self._feed, self._firsts, self._fate = run, listing.feed, first_rows(run), fate
        parts = list(map(self._rows_of, listing.datasets))
        self._starts = list(accumulate(map(len, parts), initial=0))
        pools = [
            Pool(
                name,
                is_training,
                start,
                len(rows),
                entry.sample_size if entry else None,
                bool(entry and entry.is_cache),
            )
            for (name, is_training, _, entry), start, rows in zip(listing.datasets, self._starts, parts, strict=False)
        ]
        self._rows = joined(parts)
        del parts
        self.splits, self.chances, self.share = listing.feed.draw(pools)

    def rows(self, drawn: Ints) -> Ints:
        """Their numbers in the run."""
        return self._rows[drawn]

    def datasets(self, drawn: Ints) -> Ints:
        """The places of their datasets in the listing."""
        return np.searchsorted(self._starts, drawn, side="right") - 1

    def sources(self, drawn: Ints) -> Ints:
        """The numbers in the run of all rows of their datasets."""
        places = np.bincount(self.datasets(drawn)).nonzero()[0].tolist()
        return joined([self._rows[self._starts[place] : self._starts[place + 1]] for place in places])

    def _rows_of(self, dataset: Dataset) -> Ints:
        parts: list[Ints] = []
        for place in dataset.files:
            rows: Ints = np.arange(self._firsts[place], self._firsts[place + 1])
            # A feed that lists its datasets also knows how many of their rows it takes.
            parts.append(rows if self._feed.listed else rows[: self._run.plan.parts[place].most_rows])
        rows = joined(parts)
        if self._feed.deletes_on_load:
            fate = self._fate[rows]
            is_cache = bool(dataset.entry and dataset.entry.is_cache)  # its lengths are known as it is loaded
            rows = rows[(fate != fates.UNREAD) & ~((fate == fates.DROPPED) & is_cache)]
        return rows
