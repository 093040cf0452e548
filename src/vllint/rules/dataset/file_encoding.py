from collections.abc import Iterator

from vllint.rules.base import Example, Problem, Rule
from vllint.rules.examples import chat_row
from vllint.sources.base import Oddity
from vllint.trainers.base import Trainer

_NEWEST = 5  # of datasets


def datasets_major(trainer: Trainer) -> int:
    version = trainer.datasets_version
    return int(version.split(".")[0]) if version else _NEWEST


def check_file(oddities: list[Oddity], trainer: Trainer) -> Iterator[Problem]:
    major = datasets_major(trainer)
    if fatal := [oddity for oddity in oddities if major in oddity.versions]:
        what, remedy = " and ".join(oddity.what for oddity in fatal), " ".join(oddity.remedy for oddity in fatal)
        message = f"the file {what}, so load_dataset in datasets {major} fails or misreads it"
        yield Problem(message, remedy=remedy, warning=not trainer.loads_with_datasets)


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
)
