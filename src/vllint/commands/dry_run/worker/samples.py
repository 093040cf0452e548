"""Makes a trainer load only the picked rows, without any change to its config or its code."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllint.commands.dry_run.worker.request import CannotRunError, File, Row

_BUILDERS = {"jsonl": "json", "ndjson": "json", "tsv": "csv", "txt": "text", "pq": "parquet", "feather": "arrow"}


class Samples:
    """Replaces `datasets.load_dataset` with a function that returns the rows given to `of`."""

    def __init__(self, files: list[File], faults: dict[int, Exception]) -> None:
        import datasets

        self._files, self._load = files, datasets.load_dataset
        self._loaded: dict[str, Any] = {}
        self._rows: list[Row] = []
        self._was_asked = False
        self._faults = faults  # gains the files whose sample does not load as a whole
        datasets.load_dataset = self._load_chosen  # before any trainer takes that name for itself
        datasets.disable_caching()
        datasets.disable_progress_bars()
        # Each `map` and `filter` would hash the whole tokenizer, which takes longer than the row.
        for module in (datasets.arrow_dataset, datasets.fingerprint):
            module.update_fingerprint = lambda *_, **__: uuid.uuid4().hex[:16]

    @contextmanager
    def of(self, rows: list[Row]) -> Iterator[None]:
        self._rows, self._was_asked = rows, False
        yield
        if not self._was_asked:
            raise CannotRunError("it no longer reads its files through datasets.load_dataset")

    def table(self, file: File) -> Any:
        """The file's picked rows, read with the builder that `load_dataset` chooses for its suffix."""
        name = os.path.basename(file.path).lower().removesuffix(".gz").removesuffix(".zst")
        suffix = name.rpartition(".")[2]
        return self._load_chosen(_BUILDERS.get(suffix, suffix), data_files=file.path, split="train")

    def _load_chosen(self, path: str, *arguments: Any, data_files: Any = None, **options: Any) -> Any:
        import datasets

        named = set(map(os.path.realpath, [data_files] if isinstance(data_files, str) else data_files or ()))
        rows = [row for row in self._rows if os.path.realpath(self._files[row.file].path) in named]
        if not rows:
            raise CannotRunError(f"it asks for a dataset that was not scanned, {data_files or path}")
        self._was_asked = True
        split, streams = options.pop("split", None), options.pop("streaming", False)
        options |= {"split": split or "train", "num_proc": None, "cache_dir": None}

        def load(file: str | None) -> Any:
            if (key := f"{path} {file} {options}") not in self._loaded:
                self._loaded[key] = self._load(path, *arguments, data_files=file, **options)
            return self._loaded[key]

        def chosen(row: Row) -> Any:
            # A row is loaded with the rest of its sample, since their columns and types become its own too.
            if row.file not in self._faults and row.place is not None:
                try:
                    return load(self._files[row.file].sample).select([row.place])
                except Exception as error:
                    self._faults[row.file] = error
            table = load(row.alone)
            for name in set(self._files[row.file].columns.values()) - set(table.column_names):
                table = table.add_column(name, [None] * len(table))
            return table

        table = datasets.concatenate_datasets(list(map(chosen, rows))).flatten_indices(keep_in_memory=True)
        table = table.to_iterable_dataset() if streams else table
        return table if split else datasets.DatasetDict(train=table)
