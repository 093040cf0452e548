from collections.abc import Iterator

from vllint.rules.base import Example, Problem, Rule
from vllint.rules.examples import chat_row
from vllint.sources.base import Source
from vllint.trainers.base import Trainer


def check_file(source: Source, trainer: Trainer) -> Iterator[Problem]:
    if source.oddity is not None:
        message = f"the file {source.oddity}, which datasets.load_dataset fails on"
        yield Problem(message, warning=not trainer.loads_with_datasets)


RULE = Rule(
    name="file-encoding",
    severity="error",
    summary="The file is saved in a form that data loaders fail on",
    doc="""
    vllint still checks every row. It is a warning under the `hf` trainer, which assumes no particular
    data loader.
    """,
    remedy="Save the file as UTF-8.",
    failing=Example(chat_row(), given="the file is saved as UTF-16"),
    passing=Example(chat_row()),
)
