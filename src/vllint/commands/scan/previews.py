"""The token layout and thumbnails of the few rows that an HTML report shows. Those rows are read a second time."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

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
from vllint.rules.boxes.frames import has_known_frame, is_shown_as_stored, is_visual
from vllint.rules.boxes.placed import Box, boxes_of
from vllint.rules.duplicates.content import unread_refs

_THUMBNAILS, _EXCERPT, _MOST_SHAPES = 3, 240, 100
_SIDE = 112  # of a thumbnail, in pixels
_MOST_PIXELS = 2**25  # decoding more than this is not worth a thumbnail
_BYTES_A_TOKEN = 4


class Segment(NamedTuple):
    """A stretch of a row's tokens."""

    kind: str  # text, a kind of media, or padding; surplus or lacking for a placeholder run of the wrong length
    tokens: int


class Mark(NamedTuple):
    """A box or a point where the model would take it to be, in shares of the image's width and height."""

    sort: str
    numbers: tuple[float, ...]  # x and y in turn
    is_sure: bool  # the row has no other image that it could be on


Thumbnail = tuple[bytes, list[Mark]]  # a JPEG, and what to draw over it


class Preview(NamedTuple):
    """What the report draws of a row."""

    segments: list[Segment]
    limit: int | None
    estimated: bool  # the text's positions are worked out from its bytes
    thumbnails: list[Thumbnail]
    excerpt: str


class Wanted(NamedTuple):
    """A row to preview. The image that `field` names is shown first."""

    path: str
    row: int
    field: str | None = None


def previews(files: list[FileResult], wanted: set[Wanted]) -> dict[Wanted, Preview]:
    """A preview of each wanted row that is a sample."""
    result: dict[Wanted, Preview] = {}
    for file in files:
        places = [place for place in wanted if place.path == file.source.path]
        for number, _, record in file.records(iter(sorted({place.row for place in places}))):
            if not isinstance(row := file.session.measure(record, file.context), DraftFinding):
                as_stored = partial(file.session.view.field, record.value)
                for place in (place for place in places if place.row == number):
                    result[place] = _preview(row, _thumbnails(row, place.field, as_stored))
    return result


def _thumbnails(row: AnyRow, field: str | None, as_stored: Callable[[str], str | None]) -> list[Thumbnail]:
    """The row's first few images. One that `field` names, or that has a box in `field`, comes first."""
    named, others = [], []
    for index, member in enumerate(members_of(row)):
        boxes = boxes_of(member) if isinstance(member, ChatRow) else []
        for item in member.items:
            if item.ref and item.info and is_visual(item):
                its_boxes = [box for box in boxes if any(image is item for image in box.media)]
                names = (dotted(at) for at in (item.ref.at, *(box.at for box in its_boxes)))
                if field in {as_stored(name if row is member else in_member(index, name)) for name in names}:
                    named.append((item, its_boxes))
                elif row is member:  # a pack's first images would seldom be those of the faulty member
                    others.append((item, its_boxes))
    shown = [_with_marks(item, boxes, row.context) for item, boxes in (named + others)[:_THUMBNAILS]]
    if field and type(row) is ChatRow:
        library = row.context.media
        for ref in unread_refs(row):
            if as_stored(dotted(ref.at)) == field and not isinstance(library.probe(ref.kind, ref.value), Failure):
                shown.insert(0, (_jpeg(library, ref.kind, ref.value), []))
    return [(jpeg, marks) for jpeg, marks in shown if jpeg]


def _with_marks(item: Item, boxes: list[Box], context: Context) -> Thumbnail:
    """The item's thumbnail. One with boxes is larger, and turned as the model gets it."""
    assert item.ref is not None
    marks = []
    for box in boxes[:_MOST_SHAPES]:
        if box.shape.is_whole and (box.objects_type or has_known_frame(context)) and (size := box.frame(item, context)):
            shares = (min(max(number / size[at % 2], -1), 2) for at, number in enumerate(box.shape.numbers))
            marks.append(Mark(box.shape.sort, tuple(shares), len(box.media) == 1))
    if not marks:
        return _jpeg(context.media, item.kind, item.ref.value), []
    return _jpeg(context.media, item.kind, item.ref.value, 2 * _SIDE, not is_shown_as_stored(item, context)), marks


def _preview(row: AnyRow, thumbnails: list[Thumbnail]) -> Preview:
    if isinstance(row, PackedRow):  # it has no excerpt: its first words would seldom be those of the faulty member
        segments = [segment for member in row.members for segment in _chat_segments(member)]
        return Preview(segments, None, True, thumbnails, "")
    limit = row.context.trainer.limit.for_row(row.sample, row.context.max_length)
    if isinstance(row, ChatRow):
        return Preview(_chat_segments(row), limit, True, thumbnails, _excerpt(row))
    return Preview(list(_stored_segments(row)), limit, isinstance(row.sample.tokens, str), thumbnails, "")


def _excerpt(row: ChatRow) -> str:
    def shown(part: Text | Slot) -> str:
        return without_secrets(part.text)[:_EXCERPT] if isinstance(part, Text) else f"<{part.kind}>"

    text = "  ".join(f"{turn.role}: {''.join(map(shown, turn.parts[:20]))}" for turn in row.sample.turns[:6])
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + "..."


def _stored_segments(row: StoredRow) -> Iterator[Segment]:
    scale = _BYTES_A_TOKEN if isinstance(row.sample.tokens, str) else 1
    expected_sizes = {span.start: drift.expected for drift in drifts(row) for span in drift.spans}
    stretches = [(span.start, span.stop, span.size, span.kind or "image") for span in row.markup.spans]
    stretches += [(flaw.start, flaw.stop, flaw.size, "surplus") for flaw in row.markup.flaws if flaw.shape == "stray"]
    if not row.expanded:
        sizes = {item.spans[0].start: item.layout.tokens for item in row.items if item.spans and item.layout}
        stretches = [(start, stop, sizes.get(start, size), kind) for start, stop, size, kind in stretches]
    position, end = row.content
    yield Segment("padding", position)
    for start, stop, size, kind in sorted(stretches):
        right = expected_sizes.get(start, size)
        yield Segment("text", -(-(start - position) // scale))
        yield Segment(kind, min(size, right))
        yield Segment("surplus" if size > right else "lacking", abs(size - right))
        position = stop
    yield Segment("text", -(-(end - position) // scale))
    yield Segment("padding", len(row.sample.tokens) - end)


def _chat_segments(row: ChatRow) -> list[Segment]:
    """Estimate the layout from the text's bytes. With a vocabulary, the ends of the media and the row are exact."""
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


def _jpeg(library: MediaLibrary, kind: Kind, value: Any, side: int = _SIDE, is_upright: bool = True) -> bytes:
    """A thumbnail of an image or of a video's first frame, or b"". Only for media that `library` could probe."""
    from PIL import Image, ImageOps

    if isinstance(value, list):
        return _jpeg(library, "image", value[0], side, is_upright)
    path = local_path(value)
    # The pixels may be damaged in any way, and the report does not depend on them.
    with suppress(Exception), warnings.catch_warnings(action="ignore"), ExitStack() as opened:
        image = value
        if not hasattr(value, "getpixel"):  # or else it is a program's own Pillow image, which must stay as it is
            stream = open_bytes(library.locate(path) or path, 2**20) if path else io.BytesIO(library.content(value))
            file = opened.enter_context(stream)
            if kind == "video":
                container: Any = opened.enter_context(open_container(file))
                image = next(container.decode(video=0)).to_image()
            else:
                image = Image.open(file)
                image.draft("RGB", (side, side))
        if image.width * image.height <= _MOST_PIXELS:
            image = ImageOps.exif_transpose(image) if is_upright else image
            image = on_colour("white", image.convert("RGBA" if image.has_transparency_data else "RGB"))
            image.thumbnail((side, side))
            image.save(output := io.BytesIO(), "JPEG", quality=70)
            return output.getvalue()
    return b""
