"""Hold the fast engine against the real processor, on a sample of rows."""

import random
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.containers.base import NOWHERE, Record, reading
from vllint.engine.execution.shard import Progress
from vllint.engine.plan.job import Job, Part, Session
from vllint.measure.length import exact_length, why_unmeasured
from vllint.measure.pack import members_of
from vllint.measure.processor_engine import ProcessorEngine
from vllint.measure.row import AnyRow, ChatRow, Item, StoredRow


class Disagreement(NamedTuple):
    path: str
    row: int
    line: int | None
    what: str
    fast: Any
    processor: Any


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


class Verification:
    def __init__(self, sample: list[Drawn], rows: int, progress: Progress | None) -> None:
        sessions = {job: _sessions(job) for job in dict.fromkeys(drawn.part.job for drawn in sample)}
        engine = next(iter(sessions.values()))[1].engine
        assert isinstance(engine, ProcessorEngine)
        self.transformers = engine.processor.version
        self.notices = list(dict.fromkeys(text for pair in sessions.values() for one in pair for text in one.notices))
        self.rows, self.sampled = rows, len(sample)
        self.compared = self.lengths_compared = 0
        self.disagreements: list[Disagreement] = []
        self.not_compared: Counter[str] = Counter()
        for _, (job, source, _), row, record in sample:
            if progress is not None:
                progress(1, 1)
            fast, real = (session.measure(record, session.linter(source).context) for session in sessions[job])
            if isinstance(fast, DraftFinding) or isinstance(real, DraftFinding):
                self.not_compared["the row is not a sample"] += 1
            elif reason := next(filter(None, map(_incomparable, members_of(real))), None):
                self.not_compared[reason] += 1
            else:
                self._compare(fast, real, source.path, row, record.line)

    def _compare(self, fast: AnyRow, real: AnyRow, path: str, row: int, line: int | None) -> None:
        pairs = [pair for both in zip(members_of(fast), members_of(real), strict=True) for pair in _pairs(*both)]
        self.compared += 1
        self.lengths_compared += any(what == "length" and isinstance(second, int) for what, _, second in pairs)
        if fast.other_branch and real.other_branch:
            more = _pairs(fast.other_branch, real.other_branch)
            pairs += [(f"in the rejected branch, {what}", one, other) for what, one, other in more]
        self.disagreements += [Disagreement(path, row, line, *pair) for pair in pairs if pair[1] != pair[2]]


def _sessions(job: Job) -> list[Session]:
    return [Session(replace(job, settings=replace(job.settings, engine=name))) for name in ("fast", "processor")]


def _incomparable(real: AnyRow) -> str | None:
    """Why the real processor saw nothing of this row, so that agreeing with it would mean nothing."""
    for item in real.items:
        if item.failure is not None and item.info is None:
            return item.failure.reason if item.failure.cause == "skipped" else "a media file is missing or unusable"
    family = real.context.family
    if not family.measures("image") or not all(family.measures(item.kind) for item in real.items):
        return "not comparable: both engines run the real processor for it"
    if _was_tokenized(real) or any(item.layout or item.failure for item in real.items):
        return None
    if isinstance(real, ChatRow):
        found = why_unmeasured(real)
        return found.reason if found else "the row has no media, and a preset has no vocabulary"
    counted_by_processor = isinstance(real.sample.tokens, str) and real.context.model.folder is not None
    return None if counted_by_processor and real.expanded else "the row stores its tokens and names no media file"


def _pairs(fast: AnyRow, real: AnyRow) -> list[tuple[str, Any, Any]]:
    """What each engine says. Where both foresee an error, they agree."""
    pairs: list[tuple[str, Any, Any]] = [
        (
            f"the {'grid' if ours.kind in fast.context.family.grid_kinds else 'runs'} of {ours.label}",
            _grid(ours),
            _grid(theirs),
        )
        for ours, theirs in zip(fast.items, real.items, strict=True)
        if ours.failure is None or theirs.failure is None
    ]
    is_text = isinstance(real, StoredRow) and isinstance(real.sample.tokens, str) and real.expanded
    if (is_text or _was_tokenized(real)) and not any(item.failure for item in real.items):
        first, second = exact_length(fast), exact_length(real)
        if not isinstance(first, Unchecked) or not isinstance(second, Unchecked):
            pairs.append(("length", _shown(first), _shown(second)))
    return pairs


def _was_tokenized(row: AnyRow) -> bool:
    return isinstance(row, ChatRow) and (row.processor_length is not None or row.processor_error is not None)


def _grid(item: Item) -> Any:
    if item.layout is not None:
        return list(item.layout.grid or item.layout.runs)
    return f"an error (it {item.failure.reason})" if item.failure else None


def _shown(length: int | Unchecked | None) -> Any:
    return f"an error ({length.detail or length.reason})" if isinstance(length, Unchecked) else length
