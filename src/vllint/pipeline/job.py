"""A job is what every worker is told. A session is what each worker builds from it, once."""

import os
import uuid
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from vllint.dialects.sample import Kind
from vllint.dialects.view import View
from vllint.errors import VllintError
from vllint.explain.clues import Clue
from vllint.measure.fast_engine import FastEngine
from vllint.measure.measurement import Context, Engine
from vllint.media.library import MediaLibrary
from vllint.models import load_model
from vllint.models.accelerator import Accelerator
from vllint.rules import chosen_rules
from vllint.rules.linter import Linter
from vllint.settings import Settings
from vllint.sources.base import Source
from vllint.storage import is_url
from vllint.trainers import find_trainer

Task = Literal["scan", "fix", "diff", "count", "stats", "explain"]


@dataclass(frozen=True)
class Job:
    task: Task
    settings: Settings
    model: str
    confirmed: frozenset[Kind] = frozenset()  # see Model.confirmed
    unsafe: bool = False
    with_lengths: bool = False  # a scan also measures every row, for a plot
    clue: Clue | None = None
    # Tells runs apart, so that none reuses what an earlier one read from disk.
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Part(NamedTuple):
    """One dataset of a run."""

    job: Job
    source: Source


class Session:
    accelerator: Accelerator | None = None

    def __init__(self, job: Job) -> None:
        self.job = job
        self.settings = job.settings
        self.rules = chosen_rules(job.settings.select, job.settings.ignore)
        self.trainer = find_trainer(job.settings)
        self.view = View(dict(job.settings.columns))
        root = job.settings.media_root
        if root is not None and not job.settings.no_media and not is_url(root) and not os.path.isdir(root):
            raise VllintError(f"--media-root {root} is not a folder")
        self.model = load_model(job.model, job.settings)
        self.model.guessed, self.model.confirmed = job.settings.model is None, job.confirmed
        if self.model.tokenizer is not None:
            self.accelerator = self.model.tokenizer.accelerator = Accelerator(self.model.tokenizer)
        self._linters = lru_cache(maxsize=8)(self._linter_for)

    @cached_property
    def engine(self) -> Engine:
        if self.settings.engine != "processor":
            return FastEngine(self.model, self.trainer)
        from vllint.measure.processor_engine import ProcessorEngine

        return ProcessorEngine(self.model, self.trainer, self.settings)

    def linter(self, source: Source) -> Linter:
        return self._linters(source.folders)

    def media_roots(self, folders: tuple[str, ...]) -> tuple[str, ...]:
        *earlier, last = folders
        firsts = [self.trainer.media_roots(folder)[0] for folder in earlier]
        return tuple(dict.fromkeys((*firsts, *self.trainer.media_roots(last))))

    def _linter_for(self, folders: tuple[str, ...]) -> Linter:
        settings = self.settings
        media = MediaLibrary(
            self.media_roots(folders),
            folders[-1],
            decode=settings.decode,
            closed=settings.no_media,
            fetches=settings.allow_remote,
        )
        limit = settings.max_length or self.trainer.default_max_length
        return Linter(Context(settings, self.model, self.trainer, self.engine, media, limit), self.rules)


@lru_cache(maxsize=16)
def session_for(job: Job) -> Session:
    return Session(job)
