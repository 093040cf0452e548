"""Streams a dataset repository through `datasets`."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from vllint.core import hub
from vllint.core.errors import VllintError
from vllint.core.messages import counted, first_line
from vllint.data.containers import arrow_rows
from vllint.data.containers.base import Batch, Shard, Source

_MOST_NAMED = 50


@dataclass(frozen=True)
class HubDataset(Source):
    """One split of a dataset repository."""

    repository: str
    # An IterableDataset. Its files are listed already, and of one commit, so a worker has only to read them.
    rows: Any = field(compare=False, repr=False)
    form = "a Hub dataset"

    @property
    def folders(self) -> tuple[str, ...]:
        return (self.repository if os.path.isdir(self.repository) else "",)

    def refusal(self, *, in_place: bool) -> str | None:
        return "it is streamed; download its files, and fix those"

    def batches(self, shard: Shard) -> Iterator[Batch]:
        row = 0
        _datasets()
        try:
            for table in self.rows.with_format("arrow").iter(32):
                yield from arrow_rows.batches_of(table, row, self)
                row += table.num_rows
        except VllintError:
            raise
        except Exception as error:  # datasets passes on the errors of every reader and HTTP client under it
            raise VllintError(f"can't read {self.path} past row {row}: {first_line(error)}") from error


class Repository(NamedTuple):
    """The splits that a dataset id names, and what the user should know about that choice."""

    splits: list[HubDataset]
    notices: list[str]


def open_repository(name: str, max_row_bytes: int) -> Repository:
    """Open repository[@revision][:config][:split], where a lone extra part may be either."""
    label, *parts = name.split(":")
    reference = None if os.path.isdir(label) else hub.reference_in(label, "dataset")
    repository, revision = (reference.repository, reference.revision) if reference else (label, None)
    config, split = (parts[0] or None, parts[1]) if len(parts) > 1 else (None, next(iter(parts), None))
    with _loading(label) as datasets:
        load = partial(datasets.load_dataset_builder, repository, revision=revision)
        try:
            builder = load(config)
        except ValueError:  # it has no default config, or its cached copies are of several
            if len(parts) != 1:
                configs = datasets.get_dataset_config_names(repository, revision=revision)
                if config is None and len(configs) > 1:
                    advice = f"name one as {label}:CONFIG, of {_named(configs)}"
                    raise VllintError(f"{label} has no default config: {advice}") from None
                raise
            builder = load(config := parts[0])
            split = None
        if len(parts) == 1 and split in (builder.config.name, *builder.builder_configs):
            builder, config, split = load(split), split, None
        splits = builder.as_streaming_dataset()
    if split is not None and split not in splits:
        raise VllintError(f"{label} has no split {split!r}; it has {', '.join(map(str, splits))}")
    notices = []
    if config is None and (others := [one for one in builder.builder_configs if one != builder.config.name]):
        notices.append(
            f"read only the default config of {label}, {builder.config.name}; "
            f"{counted(len(others), 'other')} not scanned: {_named(others)}. Name one as {label}:CONFIG"
        )
    if builder.name == "cache" and not hub.is_offline():
        notices.append(f"using the cached copy of {label} (the Hub can't be reached, or refuses)")
    prefix = f"{label}:{config}" if config else label
    chosen = [split] if split else list(splits)
    sources = [HubDataset(f"{prefix}:{name}", 0, max_row_bytes, repository, splits[name]) for name in chosen]
    return Repository(sources, notices)


def _named(configs: list[str]) -> str:
    return ", ".join(configs[:_MOST_NAMED]) + (", ..." if len(configs) > _MOST_NAMED else "")


def _datasets() -> Any:
    import datasets

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    return datasets


@contextmanager
def _loading(label: str) -> Iterator[Any]:
    """Give the `datasets` module, and word what it raises. From version 4, it runs no code from a repository."""
    try:
        with warnings.catch_warnings(action="ignore"), hub.quietly():
            yield _datasets()
    except VllintError:
        raise
    except Exception as error:
        raise VllintError(f"{label} is no file here, and can't be loaded as a dataset: {first_line(error)}") from error
