"""The token layout and thumbnails of the few rows that a report shows. They are read a second time."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from vllint.core.findings import DraftFinding, Failure
from vllint.core.secrets import without_secrets
from vllint.core.storage import open_bytes
from vllint.data.dialects.packs import in_member
from vllint.data.dialects.sample import Slot, Text, dotted
from vllint.engine.execution.file_result import FileResult
from vllint.measure.length import Length, length_past
from vllint.measure.pack import PackedRow, members_of
from vllint.measure.row import AnyRow, ChatRow, Context, Item, StoredRow
from vllint.measure.stored.drift import drifts
from vllint.media.kinds.base import Kind
from vllint.media.kinds.ffmpeg import open_container
from vllint.media.library import MediaLibrary
from vllint.media.paths import local_path
from vllint.media.pixels import on_colour
from vllint.rules.boxes.frames import has_known_frame, is_picture, is_shown_as_stored
from vllint.rules.boxes.placed import Box, boxes_of
from vllint.rules.duplicates.content import unread_refs

_THUMBNAILS, _EXCERPT, _MOST_SHAPES = 3, 240, 100
_THUMBNAIL_SIDE = 112
_MOST_PIXELS = 2**25  # decoding more than this is not worth a thumbnail
_BYTES_A_TOKEN = 4


class Segment(NamedTuple):
    """A stretch of a row's tokens."""

    kind: str  # text, a kind of media, or padding; surplus or lacking for drift
    tokens: int


class Drawn(NamedTuple):
    """A box or a point where the model would take it to be, in shares of the picture's width and height."""

    sort: str
    numbers: tuple[float, ...]  # x and y in turn
    is_sure: bool  # the row has no other picture that it could be on


class Thumbnail(NamedTuple):
    jpeg: bytes
    shapes: list[Drawn]


class Sketch(NamedTuple):
    """What a row looks like."""

    segments: list[Segment]
    limit: int | None
    estimated: bool  # the text's positions are worked out from its bytes
    thumbnails: list[Thumbnail]
    excerpt: str


class Wanted(NamedTuple):
    path: str
    row: int
    field: str | None = None  # what it names is shown first


def sketches(files: list[FileResult], wanted: set[Wanted]) -> dict[Wanted, Sketch]:
    found: dict[Wanted, Sketch] = {}
    for file in files:
        own = [one for one in wanted if one.path == file.source.path]
        for number, _, record in file.records({one.row for one in own}):
            if not isinstance(row := file.session.measure(record, file.context), DraftFinding):
                fields = partial(file.session.view.field, record.value)
                found |= {one: _sketch(_chosen(row, one.field, fields), row) for one in own if one.row == number}
    return found


def _chosen(row: AnyRow, field: str | None, as_stored: Callable[[str], str | None]) -> list[Thumbnail]:
    """The item that the field names comes first, or the picture of a box that it holds."""
    ranked = []
    for index, member in enumerate(members_of(row)):
        boxes = boxes_of(member) if isinstance(member, ChatRow) else []
        for item in member.items:
            if item.ref and item.info and is_picture(item):
                own = [box for box in boxes if any(picture is item for picture in box.pictures)]
                names = (dotted(at) for at in (item.ref.at, *(box.at for box in own)))
                is_named = field in {as_stored(in_member(index, one) if row is not member else one) for one in names}
                # A pack's first pictures would seldom be those of the faulty member.
                ranked += [(is_named, item, own)] * (is_named or row is member)
    ranked.sort(key=lambda entry: not entry[0])
    shown = [_with_shapes(item, boxes, row.context) for _, item, boxes in ranked[:_THUMBNAILS]]
    library = row.context.media
    for ref in unread_refs(row) if field and type(row) is ChatRow else ():
        is_named = as_stored(dotted(ref.at)) == field and not isinstance(library.probe(ref.kind, ref.value), Failure)
        if is_named and (jpeg := _thumbnail(library, ref.kind, ref.value, _Look())):
            shown.insert(0, Thumbnail(jpeg, []))
    return list(filter(None, shown))


def _with_shapes(item: Item, boxes: list[Box], context: Context) -> Thumbnail | None:
    """With boxes it is larger, and lies as the model gets it."""
    shapes = []
    for box in boxes[:_MOST_SHAPES]:
        if box.shape.is_whole and (box.objects_type or has_known_frame(context)) and (size := box.frame(item, context)):
            shares = (min(max(number / size[at % 2], -1), 2) for at, number in enumerate(box.shape.numbers))
            shapes.append(Drawn(box.shape.sort, tuple(shares), len(box.pictures) == 1))
    look = _Look(2 * _THUMBNAIL_SIDE, not is_shown_as_stored(item, context)) if shapes else _Look()
    jpeg = item.ref and _thumbnail(context.media, item.kind, item.ref.value, look)
    return Thumbnail(jpeg, shapes) if jpeg else None


def _sketch(thumbnails: list[Thumbnail], row: AnyRow) -> Sketch:
    if isinstance(row, PackedRow):  # its first words would seldom be those of the faulty member
        parts = [segment for member in row.members for segment in _chat_segments(member) if segment.tokens > 0]
        return Sketch(parts, None, True, thumbnails, "")
    if isinstance(row, ChatRow):
        segments, estimated = _chat_segments(row), True
        excerpt = "  ".join(
            f"{turn.role}: "
            + "".join(
                without_secrets(part.text)[:_EXCERPT] if isinstance(part, Text) else f"<{part.kind}>"
                for part in turn.parts[:20]
            )
            for turn in row.sample.turns[:6]
        )
    else:
        segments, estimated, excerpt = list(_stored_segments(row)), isinstance(row.sample.tokens, str), ""
    excerpt = excerpt if len(excerpt) <= _EXCERPT else excerpt[:_EXCERPT] + "..."
    shown = [segment for segment in segments if segment.tokens > 0]
    limit = row.context.trainer.limit.for_row(row.sample, row.context.max_length)
    return Sketch(shown, limit, estimated, thumbnails, excerpt)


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


class _Look(NamedTuple):
    side: int = _THUMBNAIL_SIDE
    is_upright: bool = True


def _thumbnail(library: MediaLibrary, kind: Kind, value: Any, look: _Look) -> bytes | None:
    """Of an image, or of a video's first frame. Only for media that `library` has already found sound."""
    if isinstance(value, list):
        return _thumbnail(library, "image", value[0], look)
    path = local_path(value)
    try:
        if hasattr(value, "getpixel"):  # a program's own Pillow image, which stays as it is
            return _as_jpeg(value, look)
        with open_bytes(library.locate(path) or path, 2**20) if path else io.BytesIO(library.content(value)) as file:
            return _small_jpeg(kind, file, look)
    except Exception:  # the pixels may be damaged in any way, and the report does not depend on them
        return None


def _small_jpeg(kind: Kind, file: BinaryIO, look: _Look) -> bytes | None:
    from PIL import Image

    with warnings.catch_warnings(action="ignore"):
        if kind == "video":
            with open_container(file) as container:
                picture: Any = next(container.decode(video=0)).to_image()  # type: ignore[no-untyped-call]
        else:
            picture = Image.open(file)
            picture.draft("RGB", (look.side, look.side))
        return _as_jpeg(picture, look)


def _as_jpeg(picture: Any, look: _Look) -> bytes | None:
    from PIL import ImageOps

    if picture.width * picture.height > _MOST_PIXELS:
        return None
    with warnings.catch_warnings(action="ignore"):
        picture = ImageOps.exif_transpose(picture) if look.is_upright else picture
        picture = on_colour("white", picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    picture.thumbnail((look.side, look.side))
    output = io.BytesIO()
    picture.save(output, "JPEG", quality=70)
    return output.getvalue()
