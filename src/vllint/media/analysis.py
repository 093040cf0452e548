"""Works out what some rules need to know of a media file beyond its header, while the file is open anyway."""

from collections.abc import Collection
from typing import Any, Literal, TypeAlias

from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_intdigest

from vllint.core.settings import Settings
from vllint.core.storage import open_bytes, open_ranges
from vllint.media import blankness, pixels
from vllint.media.kinds.base import HEAD, Kind, MediaFile, MediaInfo

Analysis = Literal["content", "blankness"]
Origin: TypeAlias = str | int  # a file's path; or, for what a row holds itself, a digest of all of it
# A hash of the file's size and ends, which different files seldom share; its origin; under --similar a perceptual hash.
Mark: TypeAlias = tuple[int, Origin, int | None]

digest = xxh3_128_intdigest
_PIECE = 2**22
_LEAST_SIDE = 16  # a smaller image looks like too many others


class Analyzed(MediaInfo):
    """A MediaInfo with the results of the analyses that the rules asked for."""

    marks: tuple[Mark, ...] = ()  # one, or one for each listed frame
    colour: str | None = None  # the only colour of a blank image
    is_damaged = False  # its pixels were wanted, and can't be decoded


class MediaAnalyzer:
    """Hashes media for the rules on duplicates, and finds blank images."""

    def __init__(self, analyses: Collection[Analysis], settings: Settings) -> None:
        self._hashes, self._finds_blanks = "content" in analyses, "blankness" in analyses
        self._hashes_pixels, self._decodes = self._hashes and settings.similar, settings.decode

    def of_file(self, kind: Kind, info: MediaInfo, file: MediaFile, path: str | None) -> Analyzed:
        analyzed, look = Analyzed(*info), None
        if info.flaw == "heif":  # not even if some program has taught Pillow the format
            analyzed.is_damaged = True
        elif kind == "image":
            may_be_blank = self._finds_blanks and (self._decodes or blankness.may_be_blank(file, info))
            if may_be_blank or self._hashes_pixels:
                look = self._decode(analyzed, file.read(file.size, 0), may_be_blank)
        if self._hashes:
            tail = file.read(HEAD, max(file.size - HEAD, HEAD)) if file.size > HEAD else b""
            origin = digest(file.read(file.size, 0)) if path is None else path
            analyzed.marks = ((xxh3_64_intdigest(file.head + tail, file.size), origin, look),)
        return analyzed

    def of_pillow_image(self, info: MediaInfo, image: Any) -> Analyzed:
        try:
            data = pixels.as_file(image)
        except pixels.UndecodableError:
            analyzed = Analyzed(*info)
            analyzed.is_damaged = True
            return analyzed
        return self.of_file("image", info, MediaFile.of_bytes(data), None)

    def of_frames(self, info: MediaInfo, frames: list[MediaInfo]) -> Analyzed:
        analyzed = Analyzed(*info)
        known = [frame for frame in frames if isinstance(frame, Analyzed) and frame.marks]
        analyzed.marks = tuple(frame.marks[0] for frame in known) if len(known) == len(frames) else ()
        analyzed.is_damaged = any(frame.is_damaged for frame in known)
        return analyzed

    def _decode(self, analyzed: Analyzed, data: bytes, may_be_blank: bool) -> int | None:
        try:
            small = pixels.reduced(data, pixels.HASH_SIDE) if may_be_blank else pixels.upper_half(data, analyzed)
            analyzed.colour = blankness.only_colour(data, small) if may_be_blank else None
            return pixels.look_of(small) if self._hashes_pixels and min(small.size) >= _LEAST_SIDE else None
        except pixels.UndecodableError:
            analyzed.is_damaged = True
            return None


def read_whole(path: str) -> bytes:
    with open_bytes(path, _PIECE) as file:
        return file.read()


def digest_of(origin: Origin) -> int:
    """Hash the whole content of a file or an embedded item."""
    if isinstance(origin, int):
        return origin
    state = xxh3_128()
    with open_ranges(origin) as file:
        while piece := file.read(_PIECE):
            state.update(piece)
    return state.intdigest()
