from collections.abc import Iterator

from vllint.findings import DraftFinding
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.examples import chat_row
from vllint.trainers.base import Trainer

_NEWEST = 5  # of datasets


def datasets_major(trainer: Trainer) -> int:
    version = trainer.datasets_version
    return int(version.split(".")[0]) if version else _NEWEST


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for file in files:
        trainer = file.context.trainer
        major = datasets_major(trainer)
        if fatal := [oddity for oddity in file.oddities if major in oddity.versions]:
            what, remedy = " and ".join(oddity.what for oddity in fatal), " ".join(oddity.remedy for oddity in fatal)
            message = f"the file {what}, so load_dataset in datasets {major} fails or misreads it"
            yield Conclusion(file, DraftFinding(message, remedy=remedy, warning=not trainer.loads_with_datasets))


RULE = Rule(
    name="file-encoding",
    severity="error",
    summary="The file is saved in a form that data loaders fail on",
    doc="""
    That is UTF-16, a byte order mark in the middle, rows wrapped in an object, a CSV with semicolons or a
    title, NaN in JSON Lines (datasets 5) and a byte order mark before an array (datasets 4). vllint still
    checks every row. It is a warning under the `hf` trainer, which assumes no particular
    data loader.
    """,
    remedy="Save the file as UTF-8.",
    failing=Example(chat_row(), given="the file is saved as UTF-16"),
    passing=Example(chat_row()),
    dataset=DatasetCheck(finish),
)
