from collections.abc import Iterator

from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule, chat_row
from vllint.rules.load_dataset import datasets
from vllint.rules.trainer import dropped_rows, loaded_rows


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for first, *others in datasets(files):
        if columns := dict.fromkeys(column for file in (first, *others) for column in file.tally.columns):
            yield from (Conclusion(first, one) for one in first.context.trainer.loader.check_columns(columns.keys()))
    if training := [file for file in files if file.is_training]:
        rows, dropped = loaded_rows(training), dropped_rows(training)
        findings = training[0].context.trainer.loader.check_size(rows, dropped)
        yield from (Conclusion(training[0], finding) for finding in findings)


_FLAGS, _CONFIG = "--train-config train.yaml", "stage: sft\ntemplate: qwen3_vl_nothink\nmask_history: true\n"

RULE = Rule(
    name="invalid-config",
    severity="error",
    summary="The trainer refuses its config, or a dataset entry does not fit the data",
    doc="""
    Training stops before its first step. A script that bash can't run, because of CRLF line ends or a byte order mark,
    is an error too. An option that vllint does not simulate is listed under this rule as not checked. That fails
    `--strict`; `vllint dry-run` may settle it.
    """,
    remedy="Change the config, or the data that it describes.",
    failing=Example(chat_row(), _FLAGS, config=_CONFIG + "train_on_prompt: true\n"),
    passing=Example(chat_row(), _FLAGS, config=_CONFIG),
    dataset=DatasetCheck(finish),
    setup=lambda context: context.trainer.refusals(),
    depends_on="config",
)
