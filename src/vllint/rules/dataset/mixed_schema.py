import re
from collections.abc import Iterator

from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.dataset.loading import datasets, finding, problems, unjoinable, version_of
from vllint.rules.examples import chat_row
from vllint.rules.load_dataset.base import OLDEST, Problem
from vllint.rules.load_dataset.casting import json_type, values_of
from vllint.rules.load_dataset.survey import chunks

_MOST_IN_A_DATASET = 20
_ID = re.compile(r"(?i:(\w+_)?(id|uid|uuid|idx|index))")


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
            yield _with_repair(Conclusion(file, finding(problem, version, trainer)), problem, files)
    for file, problem in problems(files, OLDEST) if version != OLDEST else ():
        if problem.is_mixed and problem.path not in reported:
            reported.add(problem.path)
            loads = problem._replace(result=f"keeps such values as JSON, and {OLDEST} fails", harm="none")
            yield _with_repair(Conclusion(file, finding(loads, version, trainer)), problem, files)


def _with_repair(conclusion: Conclusion, problem: Problem, files: list[NotedFile]) -> Conclusion:
    """An id means the same as a string. Another column may be a reward or a label, which does not."""
    if len(problem.path) != 1 or not _ID.fullmatch(column := str(problem.path[0])):
        return conclusion
    columns = (chunk.columns.get(problem.path, {}) for file in files for chunk in chunks(file.source, file.kinds()))
    values = [one for column in columns for one in values_of(column)]
    is_mixed = {json_type(one.kind) for one in values} == {"a number", "a string"}
    if not is_mixed or any(one.is_read for one in values) or not all(file.source.is_json for file in files):
        return conclusion
    as_text = tuple((file.source.path, column) for file in files)
    return conclusion._replace(finding=conclusion.finding._replace(fix="safe"), as_text=as_text)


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
    `fix` repairs an `id` column of JSON that mixes numbers and strings, by writing the numbers as strings.
    """,
    remedy="Give the column one type in every row.",
    failing=Example((chat_row(page=1), chat_row(page="2b"))),
    passing=Example((chat_row(page="1"), chat_row(page="2b"))),
    dataset=DatasetCheck(finish, needs_kinds=True),
)
