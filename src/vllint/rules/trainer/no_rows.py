from collections.abc import Iterator

from vllint.findings import DraftFinding
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.examples import chat_row
from vllint.wording import counted


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    datasets: dict[str, list[NotedFile]] = {}
    for file in files:
        datasets.setdefault(file.dataset, []).append(file)
    for name, shards in datasets.items():
        rows = sum(number for shard in shards for (fate, _), number in shard.tally.fates.items() if fate == "drops")
        # Where rows have errors of their own, those say why.
        if rows and not any(shard.tally.trained_rows or shard.tally.failing_rows for shard in shards):
            message = f"{shards[0].context.trainer.name} keeps nothing of {name}: it drops all {counted(rows, 'row')}"
            yield Conclusion(shards[0], DraftFinding(message.replace("all 1 row", "its one row"), effect="drops"))


_ROWS = (chat_row(), chat_row("What is 2 + 2?", "4", images=[]))

RULE = Rule(
    name="no-rows",
    severity="error",
    summary="The trainer keeps nothing of a dataset",
    doc="""
    A dropped row is a warning, but here every row is dropped. If no other dataset has a row left, the
    trainer raises; otherwise it trains without this one. The files of one folder, pattern or entry in the
    trainer's config count as one dataset.
    """,
    remedy="Remove the cause that the rows' warnings name.",
    failing=Example(_ROWS[0], "--trainer swift --max-length 128"),
    passing=Example(_ROWS, "--trainer swift --max-length 128"),
    dataset=DatasetCheck(finish),
)
