"""Hold the fast engine against the real processor, on a sample of rows."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from vllint.dialects import read_sample
from vllint.dialects.sample import ChatSample, NotASampleError, Sample
from vllint.measure.length import exact_length
from vllint.measure.measurement import AnyRow, Item
from vllint.measure.obstacles import Obstacle, obstacle
from vllint.measure.processor_engine import ProcessorEngine
from vllint.measure.rows import measure
from vllint.pipeline.job import Job, Part, Session
from vllint.pipeline.run import notices
from vllint.pipeline.shard import Progress
from vllint.sources.base import NOWHERE, Record, reading


class Disagreement(NamedTuple):
    path: str
    row: int
    line: int | None
    what: str
    fast: Any
    processor: Any


@dataclass
class Verification:
    transformers: str
    rows: int
    sampled: int
    notices: list[str]
    compared: int = 0
    lengths_compared: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)
    not_compared: Counter[str] = field(default_factory=Counter)


class Drawn(NamedTuple):
    order: int
    part: Part
    row: int
    record: Record


def draw(parts: list[Part], size: int) -> tuple[list[Drawn], int]:
    """An even sample of all rows, the same on every run; and how many rows there are."""
    chance = random.Random(0)
    kept: list[Drawn] = []
    seen = 0
    for part in parts:
        with reading(part.source):
            records = (record for batch in part.source.all_batches() for record in batch.records)
            for row, record in enumerate(record for record in records if record.start != NOWHERE):
                if seen < size:
                    kept.append(Drawn(seen, part, row, record))
                elif (slot := chance.randrange(seen + 1)) < size:
                    kept[slot] = Drawn(seen, part, row, record)
                seen += 1
    return sorted(kept, key=lambda drawn: drawn.order), seen


def _sessions(job: Job) -> list[Session]:
    return [Session(replace(job, settings=replace(job.settings, engine=name))) for name in ("fast", "processor")]


def verify(sample: list[Drawn], rows: int, progress: Progress | None = None) -> Verification:
    sessions = {job: _sessions(job) for job in dict.fromkeys(drawn.part.job for drawn in sample)}
    engine = next(iter(sessions.values()))[1].engine
    assert isinstance(engine, ProcessorEngine)
    told = list(dict.fromkeys(text for fast, _ in sessions.values() for text in notices(fast)))
    result = Verification(engine.processor.version, rows, len(sample), told)
    for _, (job, source), row, record in sample:
        fast, real = sessions[job]
        if progress is not None:
            progress(1, 1)
        try:
            parsed = read_sample(fast.view.of(record.value))
        except NotASampleError:
            result.not_compared["the row is not a sample"] += 1
            continue
        ours, theirs = (measure(parsed, session.linter(source).context) for session in (fast, real))
        if reason := _incomparable(parsed, theirs):
            result.not_compared[reason] += 1
            continue
        pairs = _pairs(ours, theirs)
        result.compared += 1
        result.lengths_compared += any(what == "length" and isinstance(second, int) for what, _, second in pairs)
        if isinstance(parsed, ChatSample) and parsed.rejected is not None:
            ours, theirs = (measure(parsed.rejected, session.linter(source).context) for session in (fast, real))
            pairs += [(f"in the rejected branch, {what}", one, other) for what, one, other in _pairs(ours, theirs)]
        for what, first, second in pairs:
            if first != second:
                result.disagreements.append(Disagreement(source.path, row, record.line, what, first, second))
    return result


def _incomparable(sample: Sample, real: AnyRow) -> str | None:
    """Why the real processor saw nothing of this row, so that agreeing with it would mean nothing."""
    for item in real.items:
        if item.fault is not None:
            return item.fault.reason if item.fault.cause == "skipped" else "a media file is missing or unusable"
    family = real.context.model.family
    if not family.measures("image") or not all(family.measures(item.kind) for item in real.items):
        return "not comparable: both engines run the real processor for it"
    if real.real_length is not None or real.real_error is not None:
        return None
    if any(item.layout or item.rejection for item in real.items):
        return None
    if isinstance(sample, ChatSample):
        found = obstacle(real)
        return found.reason if found else "the row has no media, and a preset has no vocabulary"
    counted_by_processor = isinstance(sample.tokens, str) and real.context.model.folder is not None
    return None if counted_by_processor and real.expanded else "the row stores its tokens and names no media file"


def _pairs(fast: AnyRow, real: AnyRow) -> list[tuple[str, Any, Any]]:
    """What each engine says. Where both foresee an error, they agree."""
    pairs: list[tuple[str, Any, Any]] = [
        (f"the {'grid' if fast.context.model.family.has_grids else 'runs'} of {ours.label}", _grid(ours), _grid(theirs))
        for ours, theirs in zip(fast.items, real.items, strict=True)
        if ours.rejection is None or theirs.rejection is None
    ]
    is_text = not isinstance(real.sample, ChatSample) and isinstance(real.sample.tokens, str) and real.expanded
    was_tokenized = is_text or real.real_length is not None or real.real_error is not None
    if was_tokenized and not any(item.rejection for item in real.items):
        first, second = exact_length(fast), exact_length(real)
        if not isinstance(first, Obstacle) or not isinstance(second, Obstacle):
            pairs.append(("length", _shown(first), _shown(second)))
    return pairs


def _grid(item: Item) -> Any:
    if item.layout is not None:
        return list(item.layout.grid or item.layout.runs)
    return f"an error (it {item.rejection.reason})" if item.rejection else None


def _shown(length: int | Obstacle | None) -> Any:
    return f"an error ({length.detail or length.reason})" if isinstance(length, Obstacle) else length
