"""One split of a dataset repository, streamed through `datasets`."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vllint.errors import VllintError
from vllint.sources import arrow_rows
from vllint.sources.base import Batch, Shard, Source
from vllint.wording import first_line


@dataclass(frozen=True)
class HubDataset(Source):
    repository: str
    subset: str | None
    split_name: str
    form = "a Hub dataset"

    @property
    def folders(self) -> tuple[str, ...]:
        return (self.repository if os.path.isdir(self.repository) else "",)

    def refusal(self, *, in_place: bool) -> str | None:
        return "it is streamed; download its files, and fix those"

    def batches(self, shard: Shard) -> Iterator[Batch]:
        row = 0
        try:
            for table in _load(self.repository, self.subset)[self.split_name].with_format("arrow").iter(32):
                yield from arrow_rows.batches_of(table, row, self)
                row += table.num_rows
        except VllintError:
            raise
        except Exception as error:  # datasets passes on the errors of every reader and HTTP client under it
            raise VllintError(f"can't read {self.path} past row {row}: {first_line(error)}") from error


def open_repository(name: str, max_row_bytes: int) -> list[HubDataset]:
    """`name` is repository[:subset][:split], where a lone extra part may be either."""
    repository, *parts = name.split(":")
    subset, split = (parts[0] or None, parts[1]) if len(parts) > 1 else (None, parts[0] if parts else None)
    if len(parts) == 1 and parts[0] in _subsets(repository):
        subset, split = parts[0], None
    splits = [str(found) for found in _load(repository, subset)]
    if split is not None and split not in splits:
        raise VllintError(f"{repository} has no split {split!r}; it has {', '.join(splits)}")
    label = ":".join(filter(None, (repository, subset)))
    chosen = [split] if split else splits
    return [HubDataset(f"{label}:{one}", 0, max_row_bytes, repository, subset, one) for one in chosen]


def _datasets() -> Any:
    import datasets

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    return datasets


def _subsets(repository: str) -> list[str]:
    try:
        return list(_datasets().get_dataset_config_names(repository))
    except Exception:  # loading it says what is wrong
        return []


def _load(repository: str, subset: str | None) -> Any:
    """`datasets` 4 and later run no code from a repository."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _datasets().load_dataset(repository, subset, streaming=True)
    except Exception as error:
        raise VllintError(
            f"{repository} is no file here, and can't be loaded as a dataset: {first_line(error)}"
        ) from error
