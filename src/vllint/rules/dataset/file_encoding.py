from collections.abc import Iterator

from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule, chat_row
from vllint.rules.load_dataset import conclusion, datasets, problems, version_of
from vllint.rules.load_dataset.base import Problem


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for dataset in datasets(files):
        version = version_of(dataset[0])
        for file in dataset:
            if fatal := [oddity for oddity in file.oddities if version in oddity.versions]:
                what, remedy = " and ".join(one.what for one in fatal), " ".join(one.remedy for one in fatal)
                yield conclusion(Problem(file, (), f"the file {what}", remedy, "fails or misreads it"))
        yield from (conclusion(problem) for problem in problems(dataset, version) if problem.is_of_form)


RULE = Rule(
    name="file-encoding",
    severity="error",
    summary="The file is saved in a form that data loaders fail on",
    doc="""
    The rule finds UTF-16, a byte order mark in the middle, rows wrapped in an object, and a CSV with semicolons or a
    title. In JSON Lines it finds a repeated key, NaN, half a surrogate pair and an integer past 64 bits. Some forms
    stop only some versions of `datasets`, and the message names the trainer's. vllint still checks every row. It is a
    warning under the `hf` trainer, which assumes no particular data loader.
    """,
    remedy="Save the file as UTF-8.",
    failing=Example(chat_row(), given="the file is saved as UTF-16"),
    dataset=DatasetCheck(finish, needs_kinds=True),
    depends_on="files",
)
