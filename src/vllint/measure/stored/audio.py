"""Pairs the audio spans of a stored row with their stored frames or their files."""

from vllint.measure.row import Item, StoredRow
from vllint.measure.spans import Flaw, Mark, Markup, Span, read_markup
from vllint.measure.trainer.audio import LOADERS, loaded
from vllint.media.kinds.base import MediaInfo

_AS_VISION = {"audio_start": "start", "audio_end": "end", "audio": "audio"}
_AS_AUDIO = {"start": "audio_start", "end": "audio_end"}


def split_marks(marks: list[Mark], content_end: int) -> tuple[list[Mark], Markup]:
    """Split into the marks of images and videos, and the audio spans. A video with its audio is one run in each."""
    visual, audio, merged = list[Mark](), list[Mark](), set[int]()
    index = 0
    while index < len(marks):
        mark, inside = marks[index], _merged_runs(marks, index)
        index += 1
        if not inside:
            (audio if mark.role in _AS_VISION else visual).append(mark)
            continue
        index += len(inside)
        closing = marks[index] if index < len(marks) and marks[index].role == "audio_end" else None
        start, stop = inside[0].start, inside[-1].stop
        sizes = {kind: sum(run.size for run in inside if run.role == kind) for kind in ("video", "audio")}
        visual.append(Mark("video", mark.start, closing.stop if closing else stop, sizes["video"]))
        audio += [mark, Mark("audio", start, stop, sizes["audio"])]
        merged.add(start)
    markup = read_markup([mark._replace(role=_AS_VISION[mark.role]) for mark in audio], content_end)
    markup.flaws = [flaw._replace(role=_AS_AUDIO.get(flaw.role, flaw.role)) for flaw in markup.flaws]
    for span in markup.spans:
        span.kind, span.is_merged = "audio", span.start in merged
    return visual, markup


def _merged_runs(marks: list[Mark], index: int) -> list[Mark]:
    """The unbroken pads after an audio span's opening, if a video's are among them."""
    stop = index + 1
    while marks[index].role == "audio_start" and stop < len(marks) and marks[stop].role in ("video", "audio"):
        if marks[stop].start != marks[stop - 1].stop:
            break
        stop += 1
    runs = marks[index + 1 : stop]
    return runs if any(run.role == "video" for run in runs) else []


def _is_unexpanded(row: StoredRow, markup: Markup) -> bool:
    """Whether each clip is still one pad, as in rendered text, or in ids that Qwen2-Audio's model expands itself."""
    is_open = isinstance(row.sample.tokens, str) and row.sample.media["audio"].lengths is None
    runs: list[Span | Flaw] = [*markup.spans, *markup.flaws]
    return bool(runs) and all(run.size == 1 for run in runs) and (is_open or row.context.family.expands_in_model)


def add_audio(row: StoredRow, markup: Markup, items: list[Item]) -> None:
    """Add the audio spans and items to a row that already has its images and videos."""
    spans = markup.spans
    if (unexpanded := _is_unexpanded(row, markup)) and isinstance(row.sample.tokens, str):
        spans += [Span("audio", *flaw[2:5]) for flaw in markup.flaws if flaw.shape == "stray"]
        markup.flaws = [flaw for flaw in markup.flaws if flaw.shape != "stray"]
    if isinstance(row.sample.tokens, str) and (spans or markup.flaws) and not row.markup.spans and not row.items:
        row.expanded = not unexpanded
    for span in (span for span in spans if span.is_merged):
        for video in (one for one in row.markup.spans if one.start < span.start < one.stop):
            video.start, video.stop, video.is_merged = span.start, span.stop, True
    alone = [span for span in spans if not span.is_merged]
    row.markup.spans = sorted(row.markup.spans + alone, key=lambda span: span.start)
    is_cut = any(flaw.shape == "cut" for flaw in row.markup.flaws)
    row.markup.flaws += [flaw for flaw in markup.flaws if not (is_cut and flaw.shape == "cut")]
    row.markup.end = max(row.markup.end, markup.end)
    _pair(row, spans, items)
    for item in row.items:
        if item.kind == "audio" and item.spans and not unexpanded:
            item.spans[0].expected = _expected(row, item)


def _pair(row: StoredRow, spans: list[Span], items: list[Item]) -> None:
    """Give each audio item its span. A video's audio is either listed too, or is in the video's own file."""
    stored, alone = row.sample.media["audio"], [span for span in spans if not span.is_merged]
    if stored.refs is None or (not items and stored.pixel_rows is not None):
        items = [Item("audio", index, None) for index in range(len(alone))]
    if len(items) == len(alone) < len(spans):
        listed = iter(items)
        items = [_of_video(row, span) if span.is_merged else next(listed) for span in spans]
    if len(items) != len(spans) or (stored.lengths is not None and len(stored.lengths) != len(spans)):
        row.unpaired["audio"] = len(spans)
    else:
        for index, (item, span) in enumerate(zip(items, spans, strict=True)):
            item.index, item.spans, item.frames = index, [span], stored.lengths[index] if stored.lengths else None
    row.items = sorted(row.items + items, key=lambda item: item.spans[0].start if item.spans else row.content[1])


def _of_video(row: StoredRow, span: Span) -> Item:
    video = next((item for item in row.items if item.spans and item.spans[0].start == span.start), None)
    item = Item("audio", 0, None)
    if video and video.ref and video.info and row.sample.media["audio"].lengths is None:
        probe = row.context.media.probe("audio", video.ref.value)
        if isinstance(probe, MediaInfo):
            item.info = probe
            row.context.engine.measure_item(item, row.context)
    return item


def frames_of_file(row: StoredRow, item: Item) -> set[int]:
    """The frames that a clip's file gives under any loader, padded or not, since a stored row tells neither."""
    audio_encoder = row.context.trainer.media.processor.audio_encoder
    if audio_encoder is None or item.info is None or item.info.audio is None:
        return set()
    counts = {loaded(item.info.audio, loader, audio_encoder.rate, audio_encoder.frames) for loader in LOADERS}
    return {audio_encoder.frames(samples, is_padded) for samples in counts for is_padded in (False, True)}


def _expected(row: StoredRow, item: Item) -> int | None:
    audio_encoder = row.context.family.audio_encoder
    assert audio_encoder is not None and item.spans
    if item.frames is not None:
        return audio_encoder.tokens_of(item.frames)
    if item.layout is None:
        return audio_encoder.tokens_of(1) if audio_encoder.is_fixed else None
    size = item.spans[0].size
    is_possible = size == item.layout.tokens or size in map(audio_encoder.tokens_of, frames_of_file(row, item))
    return size if is_possible else item.layout.tokens


def drifted_audio(row: StoredRow) -> list[tuple[Item, Span]]:
    spans = ((item, item.spans[0]) for item in row.items if item.kind == "audio" and item.spans)
    return [(item, span) for item, span in spans if span.whole and span.expected not in (None, span.size)]


def is_stale_audio(row: StoredRow, item: Item) -> bool:
    """Whether a clip's stored frames give other tokens than its file does."""
    audio_encoder = row.context.family.audio_encoder
    if audio_encoder is None or item.frames is None or item.layout is None or item.layout.frames == item.frames:
        return False
    return audio_encoder.tokens_of(item.frames) not in map(audio_encoder.tokens_of, frames_of_file(row, item))
