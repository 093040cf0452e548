from collections.abc import Iterator

from vllint.loading.base import OLDEST
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.dataset.loading import datasets, finding, problems, unjoinable, version_of
from vllint.rules.examples import chat_row

_MOST_IN_A_DATASET = 20


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for dataset in datasets(files):
        yield from sorted(_conclusions(dataset), key=lambda one: one.finding.warning)[:_MOST_IN_A_DATASET]
    for file, problem in unjoinable(files):
        yield Conclusion(file, finding(problem, version_of(file.context.trainer), file.context.trainer))


def _conclusions(files: list[NotedFile]) -> Iterator[Conclusion]:
    trainer = files[0].context.trainer
    version, reported = version_of(trainer), set()
    for file, problem in problems(files, version):
        if not problem.is_of_form:
            reported.add(problem.path)
            yield Conclusion(file, finding(problem, version, trainer))
    for file, problem in problems(files, OLDEST) if version != OLDEST else ():
        if problem.is_mixed and problem.path not in reported:
            reported.add(problem.path)
            loads = problem._replace(result=f"keeps such values as JSON, and {OLDEST} fails", harm="none")
            yield Conclusion(file, finding(loads, version, trainer))


RULE = Rule(
    name="mixed-schema",
    severity="error",
    summary="A column's type differs between rows, so that datasets fails or changes values",
    doc="""
    Types are compared at every depth, and across a dataset's shards. `load_dataset` takes them from the first 10 MB
    of JSON Lines, 10,000 rows of a CSV or the first shard, so a key or a type that comes later can stop it too.
    It is an error where the trainer's version of `datasets` fails, or changes a value that the model gets, as when
    the answer "123" becomes a number. It is a warning under the `hf` trainer, which assumes no particular data loader.
    TRL and verl join a config's datasets with all their columns, so there the types must agree between datasets too.
    """,
    remedy="Give the column one type in every row.",
    failing=Example((chat_row(id=1), chat_row(id="2b"))),
    passing=Example((chat_row(id="1"), chat_row(id="2b"))),
    dataset=DatasetCheck(finish, needs_kinds=True),
)
