"""Rules for what a trainer, its config or its cache does to valid rows."""

from vllint.rules.base import NotedFile


def by_dataset(files: list[NotedFile]) -> dict[str, list[NotedFile]]:
    datasets: dict[str, list[NotedFile]] = {}
    for file in files:
        datasets.setdefault(file.dataset, []).append(file)
    return datasets


def loaded_rows(files: list[NotedFile]) -> int:
    return sum(file.tally.rows - file.tally.unloaded_rows for file in files)


def dropped_rows(files: list[NotedFile]) -> int:
    counts = (count for file in files for count in file.tally.consequences.items())
    return sum(rows for (consequence, _), rows in counts if consequence == "drops")
