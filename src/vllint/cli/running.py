"""What the commands do alike round a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from vllint.cli.console import progress_bar, say
from vllint.pipeline.atomic import check_destination
from vllint.pipeline.job import Job
from vllint.pipeline.run import Run, notices, run
from vllint.sources.base import Source


def check_report_path(option: str, path: str | None, protected: list[str]) -> None:
    if path not in (None, "-"):
        check_destination(option, str(path), protected, streams_allowed=True)


@contextmanager
def running(job: Job, sources: list[Source]) -> Iterator[Run]:
    with ExitStack() as stack:
        with progress_bar(sum(source.size for source in sources)) as progress:
            result = stack.enter_context(run(job, sources, progress))
        if not all(file.failure for file in result.files):
            for notice in notices(result.session):
                say(notice)
        yield result
