from collections.abc import Iterator

from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.dataset.loading import datasets
from vllint.rules.examples import chat_row


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for first, *others in datasets(files):
        if columns := dict.fromkeys(column for file in (first, *others) for column in file.tally.columns):
            yield from (Conclusion(first, one) for one in first.context.trainer.loader.check_columns(columns.keys()))
    if training := [file for file in files if file.is_training]:
        rows = sum(file.tally.rows - file.tally.unloaded_rows for file in training)
        dropped = sum(
            number
            for file in training
            for (consequence, _), number in file.tally.consequences.items()
            if consequence == "drops"
        )
        yield from (
            Conclusion(training[0], one) for one in training[0].context.trainer.loader.check_size(rows, dropped)
        )


_FLAGS, _CONFIG = "--train-config train.yaml", "stage: sft\ntemplate: qwen3_vl_nothink\nmask_history: true\n"

RULE = Rule(
    name="invalid-config",
    severity="error",
    summary="The trainer refuses its config, or a dataset entry does not fit the data",
    doc="""
    Training stops before its first step. An option that vllint can't follow is listed under this rule as
    not checked: that fails `--strict`, and `vllint dry-run` settles it where the real trainer follows it.
    A script that bash can't run, for its CRLF line ends or its byte order mark, is an error too.
    """,
    remedy="Change the config, or the data that it describes.",
    failing=Example(chat_row(), _FLAGS, config=_CONFIG + "train_on_prompt: true\n"),
    passing=Example(chat_row(), _FLAGS, config=_CONFIG),
    dataset=DatasetCheck(finish),
    setup=lambda context: context.trainer.refusals(),
)
