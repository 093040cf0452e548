import math
from collections.abc import Iterator

from vllint.core.findings import DraftFinding
from vllint.core.messages import counted
from vllint.data.containers.base import Record, Source
from vllint.measure.length import Length, length_past
from vllint.measure.row import AnyRow, Context
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Observer, Rule
from vllint.rules.examples import chat_row


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    datasets: dict[str, list[NotedFile]] = {}
    for file in files:
        datasets.setdefault(file.dataset, []).append(file)
    for name, shards in datasets.items():
        if rows := _all_dropped(shards):
            message = f"{shards[0].context.trainer.name} keeps nothing of {name}: it drops all {counted(rows, 'row')}"
            yield Conclusion(
                shards[0], DraftFinding(message.replace("all 1 row", "its one row"), effect="drops", lost_rows=rows)
            )
    training = [file for file in files if file.is_training]
    if training and (tries := training[0].context.trainer.loader.most_tries):
        rows = sum(file.tally.rows - file.tally.unloaded_rows for file in training)
        lost = sum(
            number
            for file in training
            for (consequence, _), number in file.tally.consequences.items()
            if consequence == "drops"
        )
        # The product is the chance that all the draws for one failing row fail too.
        if tries <= lost < rows and lost * math.prod((lost - one) / (rows - one) for one in range(1, tries)) >= 1:
            message = f"{lost:,} of {rows:,} rows fail, so {tries} draws in a row are likely to, and the run then stops"
            yield Conclusion(training[0], DraftFinding(message, effect="raises", subject="draws", lost_rows=lost))
    if training and (block := training[0].context.trainer.limit.block_length):
        tokens = sum(length for file in training for _, _, length in file.notes())
        if 0 < tokens < block and not any(file.tally.failing_rows for file in training):
            message = f"the rows have at most {tokens:,} tokens in all, too few to fill one block of {block:,}"
            remedy = "Turn packing off, or lower the length limit."
            yield Conclusion(training[0], DraftFinding(message, remedy=remedy, effect="raises", subject="blocks"))


def reports(shards: list[NotedFile]) -> bool:
    """Whether this rule is on for the dataset, and says that nothing is kept of it."""
    settings = shards[0].context.settings
    is_on = RULE.name not in settings.ignore and (
        not settings.select or RULE.name in (*settings.select, *settings.extend_select)
    )
    return is_on and bool(_all_dropped(shards))


def _all_dropped(shards: list[NotedFile]) -> int:
    """The number of rows, if that is so. Where rows have errors of their own, those say why."""
    if any(shard.tally.trained_rows or shard.tally.failing_rows for shard in shards):
        return 0
    return sum(
        number
        for shard in shards
        for (consequence, _), number in shard.tally.consequences.items()
        if consequence == "drops"
    )


def observer(_: Source, context: Context) -> Observer | None:
    """Where rows are joined into blocks, it notes their lengths until one block is full."""
    left = context.trainer.limit.block_length or 0

    def observe(_: Record, row: AnyRow, __: list[DraftFinding]) -> int | None:
        nonlocal left
        if left <= 0:
            return None
        length = length_past(row, -1)
        left -= (tokens := length.total.high if isinstance(length, Length) else left)
        return tokens

    return observe if left else None


_ROWS = (chat_row(), chat_row("What is 2 + 2?", "4", images=[]))

RULE = Rule(
    name="no-rows",
    severity="error",
    summary="The trainer keeps nothing of a dataset",
    doc="""
    A dropped row is a warning, but here every row is dropped. If no other dataset has a row left, the
    trainer raises; otherwise it trains without this one. The files of one folder, pattern or entry in the
    trainer's config count as one dataset. It also finds too few tokens to fill one block in pretraining, and so
    many failing rows that ms-swift can be expected to draw ten in a row, at which it gives up.
    """,
    remedy="Remove the cause that the rows' warnings name.",
    failing=Example(_ROWS[0], "--trainer swift --max-length 128"),
    passing=Example(_ROWS, "--trainer swift --max-length 128"),
    dataset=DatasetCheck(finish, observer),
)
