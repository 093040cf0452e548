"""What each kind of media provides, and what opening an item tells about it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias, cast

from vllint.core.findings import Failure
from vllint.core.storage import Ranged

Kind: TypeAlias = str  # a key of MODALITIES
# A flaw that only some decoders mind. In an image: a PNG's text past Pillow's limit, its checksums, or HEIF. In a
# video: key frames that a seek misses, a codec that FFmpeg 4.1 lacks, or a header from which that gets no frame count.
Flaw: TypeAlias = Literal["", "text", "checksum", "heif", "seeking", "new codec", "no length"]
HEAD = 4096
IN_MEMORY = "decoded"  # the format of what a program hands over as pixels or samples
# Pillow refuses anything larger as a decompression bomb.
MAX_PIXELS = 2 * 89_478_485


class AudioInfo(NamedTuple):
    """The length and rate of an audio clip, as FFmpeg decodes it."""

    samples: int  # of one channel
    rate: int  # 0: it is taken to be the model's
    by_libsndfile: tuple[int, int] | None = None  # its samples and rate by libsndfile, if that reads the file
    delay: int = 0  # samples from the stream's stated start to its first frame
    early: int = 0  # samples before time zero, as after a trim without encoding. torchcodec drops them

    @property
    def from_time_zero(self) -> int:
        return max(self.samples - self.early, 0)


class MediaInfo(NamedTuple):
    """What opening an item tells. Sizes are as displayed, after any rotation that the file asks for."""

    width: int
    height: int
    format: str
    frames: int = 1
    fps: float | None = None  # None for an image or a list of frames
    rotated: bool = False  # metadata turns it a quarter turn, so width and height were swapped
    animated: bool = False
    # What a video's header states, which some trainers go by. Matroska states no frames and no length.
    stated_frames: int = 0
    stated_seconds: float | None = None
    stated_fps: float | None = None
    mirrored: bool = False  # metadata flips it, or turns it by half
    flaw: Flaw = ""
    seconds: float = 0.0  # from its first frame to the end of its last
    audio: AudioInfo | None = None  # of an item that was opened as audio
    hidden_frames: int = 0  # frames that an edit list hides, as after a trim; they are not among `frames`


class MediaFile(NamedTuple):
    """An open item, on disk or in memory."""

    head: bytes  # its first HEAD bytes
    size: int
    read: Callable[[int, int], bytes]  # takes a length and a position

    @staticmethod
    def of_bytes(data: bytes) -> "MediaFile":
        return MediaFile(data[:HEAD], len(data), lambda length, at: data[at : at + length])

    def at(self, position: int, length: int) -> bytes:
        """Read from the head where that is enough, which spares a system call."""
        stop = position + length
        return self.head[position:stop] if stop <= len(self.head) else self.read(length, position)

    def stream(self) -> BinaryIO:
        """Wrap it for a library that takes a file. Use `with`, which raises any failed read that the library hid."""
        return cast(BinaryIO, Ranged(self.read, self.size))


@dataclass(frozen=True, kw_only=True)
class Modality:
    """How rows name one kind of media, and how it is opened. Each family says what it becomes in a prompt."""

    marker: str
    noun: str = "media"  # completes "the item is ..."
    columns: tuple[str, ...]  # the columns that list a row's items, the usual one first
    part_types: tuple[str, ...]
    suffixes: tuple[str, ...]
    # Reads a header, or with True decodes everything. It returns a Failure if this machine can't tell.
    read: Callable[[MediaFile, bool], MediaInfo | Failure]
    read_object: Callable[[Any], MediaInfo | None] = lambda _: None  # reads an object that a program hands over
    # If neither the row nor the model has this kind, its marker is plain text. A flag in its column is metadata.
    is_optional: bool = False
    near_names: str = "(?!)"  # a pattern for the names of columns that seem to list it, but are not read
    block: int = 2**20  # bytes to ask an object store for at once
    frames: Kind | None = None  # what an item is made of, if it may be given as a list
    # Where a processor's output holds its grids and pixels, and its code in `mm_token_type_ids`.
    grid_key: str = ""
    pixel_key: str = ""
    length_keys: tuple[str, ...] = ()  # for a kind without grids, the keys that count or mask each item's frames
    token_type: int = 0
    pixel_setting: str | None = None  # the setting that bounds an item's tokens


class Opaque:
    """Stands in a row for an item that is there, but that vllint can't look into. It is reported as not checked."""

    def __init__(self, reason: str) -> None:
        self.reason = reason  # completes "the image ..."


class DamageError(Exception):
    """A media file is damaged. The reason completes "the file ...", or is a Failure that callers know by identity."""

    def __init__(self, reason: str | Failure) -> None:
        self.failure = reason if isinstance(reason, Failure) else Failure("unreadable", reason)
        super().__init__(self.failure.reason)


def oversized(how: str) -> DamageError:
    return DamageError(Failure("oversized", f"{how}: a decompression bomb, past {MAX_PIXELS:,} pixels"))
