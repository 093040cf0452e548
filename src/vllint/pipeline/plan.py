"""Before any row is linted: open the inputs, and settle which model they are held against."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from vllint.dialects import read_sample
from vllint.dialects.sample import KINDS, Grid, Kind, NotASampleError, StoredSample
from vllint.errors import VllintError
from vllint.families.base import Layout
from vllint.media.info import MediaInfo
from vllint.models import load_model
from vllint.models.presets import DEFAULT, PRESETS
from vllint.pipeline.job import Job, Session, Task
from vllint.settings import Settings
from vllint.sources import open_source
from vllint.sources.base import Source

_FILES_FOR_GUESS, _GRIDS_FOR_GUESS = 8, 16


def open_sources(paths: Iterable[str]) -> list[Source]:
    """A file that is named twice is read once."""
    unique: dict[str, str] = {}
    for path in paths:
        unique.setdefault(os.path.realpath(path), path)
    return [open_source(path) for path in unique.values()]


@contextmanager
def reading(source: Source) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VllintError(f"can't go on with {source.path}: {error.strerror or error}") from error


def plan_job(task: Task, sources: list[Source], settings: Settings, *, unsafe: bool = False) -> Job:
    job = Job(task, settings, DEFAULT if settings.model is None else settings.model, unsafe=unsafe)
    if settings.model is not None or settings.no_media:
        return job
    session = Session(replace(job, settings=replace(settings, engine="fast", decode=False)))
    stored = list(islice(_stored_grids(sources[:_FILES_FOR_GUESS], session), _GRIDS_FOR_GUESS))
    fitted: dict[str, Counter[Kind]] = {}
    for name in PRESETS:
        family = load_model(name, settings).family
        layouts = ((kind, grid, session.trainer.layout(family, kind, info)) for kind, info, grid in stored)
        fitted[name] = Counter(kind for kind, grid, made in layouts if isinstance(made, Layout) and made.grid == grid)
    best = max(fitted, key=lambda name: fitted[name].total())
    seen = Counter(kind for kind, _, _ in stored)
    confirmed = frozenset(kind for kind in KINDS if 2 * fitted[best][kind] >= seen[kind] > 0)
    return replace(job, model=best, confirmed=confirmed)


def _stored_grids(sources: list[Source], session: Session) -> Iterator[tuple[Kind, MediaInfo, Grid]]:
    for source in sources:
        media = session.linter(source.path).context.media
        with reading(source):
            first = next(source.split(source.size + 1)[0].batches(), None)
        for record in first.records if first else ():
            with suppress(NotASampleError):
                sample = read_sample(session.view.of(record.value))
                for kind, stored in sample.media.items() if isinstance(sample, StoredSample) else ():
                    for ref, grid in zip(stored.refs or (), stored.grids or (), strict=False):
                        if isinstance(info := media.probe(kind, ref.value), MediaInfo):
                            yield kind, info, grid
