"""Guesses the model if none is named: the preset that fits the first stored grids, and the rows' audio."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from vllint.core.findings import DraftFinding
from vllint.core.settings import Settings
from vllint.data.containers.base import Source, reading
from vllint.data.dialects import sample_or_finding
from vllint.data.dialects.sample import Grid, Sample, StoredSample
from vllint.engine.plan.job import Job, Session
from vllint.measure.trainer.registry import find_trainer
from vllint.media.kinds import KINDS
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.models import load_model
from vllint.models.families.base import Layout
from vllint.models.families.presets import AUDIO_PRESETS, VISION_PRESETS

_FILES, _GRIDS = 8, 16
_AUDIO_SHARE = 0.1  # a stray row with audio must not change how all the others are judged


def with_guess(job: Job, sources: list[Source]) -> Job:
    settings = job.settings
    if settings.model is not None or settings.no_media:
        return job
    session = Session(replace(job, settings=replace(settings, engine="fast", decode=False)))
    stored = list(islice(_stored_grids(sources[:_FILES], session), _GRIDS))
    fitted: dict[str, Counter[Kind]] = {}
    for name in _audio_presets(sources[:_FILES], session) or VISION_PRESETS:
        trainer = find_trainer(settings, load_model(name, settings))
        layouts = ((kind, grid, trainer.media.layout(kind, info)) for kind, info, grid in stored)
        fitted[name] = Counter(kind for kind, grid, made in layouts if isinstance(made, Layout) and made.grid == grid)
    best = max(fitted, key=lambda name: fitted[name].total())
    seen = Counter(kind for kind, _, _ in stored)
    confirmed = frozenset(kind for kind in KINDS if 2 * fitted[best][kind] >= seen[kind] > 0)
    return replace(job, model=best, confirmed=confirmed)


def _audio_presets(sources: list[Source], session: Session) -> list[str]:
    """The presets that could take the rows' audio, or none if they have none."""
    rows, with_audio, holders = 0, 0, set[str]()
    for sample in (sample for source in sources for sample in _first_samples(source, session)):
        is_stored = isinstance(sample, StoredSample) and bool(sample.media["audio"].lengths)
        has_audio = is_stored or any(ref.kind == "audio" for ref in sample.refs)
        rows, with_audio = rows + 1, with_audio + has_audio
        if has_audio and not holders and isinstance(sample, StoredSample):
            holders = {name for name in AUDIO_PRESETS if _holds_pad(sample, name)}
    return [name for name in AUDIO_PRESETS if with_audio > _AUDIO_SHARE * rows and (name in holders or not holders)]


def _holds_pad(sample: StoredSample, preset: str) -> bool:
    model = load_model(preset, Settings())
    pad = model.family.pad("audio")
    return pad in sample.tokens if isinstance(sample.tokens, str) else model.token_ids[pad] in sample.tokens


def _first_samples(source: Source, session: Session) -> Iterator[Sample]:
    with reading(source):
        first = next(source.all_batches(), None)
    samples = (sample_or_finding(session.view.of(record.value)) for record in (first.records if first else ()))
    return (sample for sample in samples if not isinstance(sample, DraftFinding))


def _stored_grids(sources: list[Source], session: Session) -> Iterator[tuple[Kind, MediaInfo, Grid]]:
    for source in sources:
        media = session.linter(source).context.media
        for sample in _first_samples(source, session):
            for kind, stored in sample.media.items() if isinstance(sample, StoredSample) else ():
                for ref, grid in zip(stored.refs or (), stored.grids or (), strict=False):
                    if isinstance(info := media.probe(kind, ref.value), MediaInfo):
                        yield kind, info, grid
