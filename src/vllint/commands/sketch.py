"""The token layout and thumbnails of the few rows that a report shows. They are read a second time."""

import io
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from vllint.dialects.paths import local_path
from vllint.dialects.sample import Slot, Text
from vllint.findings import DraftFinding
from vllint.measure.length import Length, length_past
from vllint.measure.pack import PackedRow
from vllint.measure.row import AnyRow, ChatRow, StoredRow
from vllint.measure.stored.drift import drifts
from vllint.media.library import MediaLibrary
from vllint.modalities.base import Kind
from vllint.modalities.ffmpeg import open_container
from vllint.runner.file_result import FileResult
from vllint.storage import open_bytes

_THUMBNAILS, _EXCERPT = 3, 240
_THUMBNAIL_SIDE = 112
_MOST_PIXELS = 2**25  # decoding more than this is not worth a thumbnail
_BYTES_A_TOKEN = 4


class Segment(NamedTuple):
    """A stretch of a row's tokens."""

    kind: str  # text, image, video or padding; surplus or lacking for drift
    tokens: int


class Sketch(NamedTuple):
    """What a row looks like."""

    segments: list[Segment]
    limit: int | None
    estimated: bool  # the text's positions are worked out from its bytes
    thumbnails: list[bytes]  # JPEG files
    excerpt: str


def sketches(files: list[FileResult], wanted: set[tuple[str, int]]) -> dict[tuple[str, int], Sketch]:
    found = {}
    for file in files:
        path = file.source.path
        for number, _, record in file.records({row for place, row in wanted if place == path}):
            if not isinstance(row := file.session.measure(record, file.context), DraftFinding):
                found[path, number] = _sketch(row)
    return found


def _sketch(row: AnyRow) -> Sketch:
    items = [item for item in row.items if item.ref and item.info][:_THUMBNAILS]
    pictures = [_thumbnail(row.context.media, item.kind, item.ref.value) for item in items if item.ref]
    if isinstance(row, PackedRow):  # its first pictures and words would seldom be those of the faulty member
        parts = [segment for member in row.members for segment in _chat_segments(member) if segment.tokens > 0]
        return Sketch(parts, None, True, [], "")
    if isinstance(row, ChatRow):
        segments, estimated = _chat_segments(row), True
        excerpt = "  ".join(
            f"{turn.role}: "
            + "".join(part.text[:_EXCERPT] if isinstance(part, Text) else f"<{part.kind}>" for part in turn.parts[:20])
            for turn in row.sample.turns[:6]
        )
    else:
        segments, estimated, excerpt = list(_stored_segments(row)), isinstance(row.sample.tokens, str), ""
    excerpt = excerpt if len(excerpt) <= _EXCERPT else excerpt[:_EXCERPT] + "..."
    shown = [segment for segment in segments if segment.tokens > 0]
    limit = row.context.trainer.max_length(row.sample, row.context.max_length)
    return Sketch(shown, limit, estimated, list(filter(None, pictures)), excerpt)


def _stored_segments(row: StoredRow) -> Iterator[Segment]:
    scale = _BYTES_A_TOKEN if isinstance(row.sample.tokens, str) else 1
    wanted = {span.start: drift.expected for drift in drifts(row) for span in drift.spans}
    stretches: list[tuple[int, int, int, str]]
    stretches = [(span.start, span.stop, span.size, span.kind or "image") for span in row.markup.spans]
    stretches += [(flaw.start, flaw.stop, flaw.size, "surplus") for flaw in row.markup.flaws if flaw.shape == "stray"]
    if not row.expanded:
        sizes = {item.spans[0].start: item.layout.tokens for item in row.items if item.spans and item.layout}
        stretches = [(start, stop, sizes.get(start, size), kind) for start, stop, size, kind in stretches]
    position, end = row.content
    yield Segment("padding", position)
    for start, stop, size, kind in sorted(stretches):
        right = wanted.get(start, size)
        yield Segment("text", -(-(start - position) // scale))
        yield Segment(kind, min(size, right))
        yield Segment("surplus" if size > right else "lacking", abs(size - right))
        position = stop
    yield Segment("text", -(-(end - position) // scale))
    yield Segment("padding", len(row.sample.tokens) - end)


def _chat_segments(row: ChatRow) -> list[Segment]:
    """Text is spread by its bytes; with a vocabulary, the end of the last media and of the row are exact."""
    layouts = {item.ref.at: item.layout for item in row.items if item.ref}
    weights, media = [0.0], []
    for turn in row.sample.turns:
        weights[-1] += 5
        for part in turn.parts:
            if isinstance(part, Slot) and part.ref and (layout := layouts.get(part.ref.at)):
                media.append(Segment(part.kind, layout.tokens))
                weights.append(0)
            elif isinstance(part, Text):
                weights[-1] += len(part.text.encode(errors="replace")) / _BYTES_A_TOKEN
    texts = [round(weight) for weight in weights]
    length = length_past(row, 1)
    if isinstance(length, Length) and length.total.exact is not None and length.media_end.exact is not None:
        before = length.media_end.low - sum(segment.tokens for segment in media)
        texts = [int(before * weight / sum(weights[:-1])) for weight in weights[:-1]]
        if texts:
            texts[0] += before - sum(texts)
        texts.append(length.total.low - length.media_end.low)
    pairs = zip(texts, [*media, Segment("text", 0)], strict=True)
    return [segment for text, item in pairs for segment in (Segment("text", text), item)]


def _thumbnail(library: MediaLibrary, kind: Kind, value: Any) -> bytes | None:
    """Of an image, or of a video's first frame. Only for media that `library` has already found sound."""
    if isinstance(value, list):
        return _thumbnail(library, "image", value[0])
    path = local_path(value)
    try:
        if hasattr(value, "getpixel"):  # a program's own Pillow image, which stays as it is
            return _as_jpeg(value)
        with open_bytes(library.locate(path) or path, 2**20) if path else io.BytesIO(library.content(value)) as file:
            return _small_jpeg(kind, file)
    except Exception:  # the pixels may be damaged in any way, and the report does not depend on them
        return None


def _small_jpeg(kind: Kind, file: BinaryIO) -> bytes | None:
    from PIL import Image

    with warnings.catch_warnings(action="ignore"):
        if kind == "video":
            with open_container(file) as container:
                picture: Any = next(container.decode(video=0)).to_image()  # type: ignore[no-untyped-call]
        else:
            picture = Image.open(file)
            picture.draft("RGB", (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return _as_jpeg(picture)


def _as_jpeg(picture: Any) -> bytes | None:
    from PIL import ImageOps

    if picture.width * picture.height > _MOST_PIXELS:
        return None
    with warnings.catch_warnings(action="ignore"):
        picture = ImageOps.exif_transpose(picture).convert("RGB")
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    output = io.BytesIO()
    picture.save(output, "JPEG", quality=70)
    return output.getvalue()
