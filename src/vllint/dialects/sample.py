"""What a row stores, with each value's key path so that a repair can write it back."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from vllint.modalities.base import Kind

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Ints: TypeAlias = "NDArray[np.integer[Any]]"
Row = dict[str, Any]
KeyPath = tuple[str | int, ...]
Grid = tuple[int, int, int]


class NotASampleError(Exception):
    """The row looks like a dialect but breaks its shape."""

    def __init__(self, message: str, at: KeyPath = ()) -> None:
        super().__init__(message)
        self.at = at


@dataclass(slots=True)
class MediaRef:
    kind: Kind
    value: Any  # a path or URL, encoded bytes, a Pillow image, or for a video a list of those
    at: KeyPath


@dataclass(slots=True)
class Text:
    text: str
    at: KeyPath


@dataclass(slots=True)
class Slot:
    """A place in a conversation where a media item goes: a marker in text, or a typed part."""

    kind: Kind
    at: KeyPath
    offset: int | None  # of the marker in its text; None for a typed part
    ref: MediaRef | None = None


@dataclass(slots=True)
class Turn:
    role: str  # system, user, assistant or tool; anything unknown stays as stored
    parts: list[Text | Slot]
    at: KeyPath
    content_at: KeyPath | None  # None if the row stores no content for it
    stored_role: str
    typed: bool = False  # the content is a list of parts, not a string
    has_audio: bool = False
    extras: Row | None = None  # tool calls and reasoning, for the chat template

    def with_parts(self, parts: list[Text | Slot]) -> "Turn":
        return Turn(
            self.role, parts, self.at, self.content_at, self.stored_role, self.typed, self.has_audio, self.extras
        )


@dataclass(slots=True)
class ChatSample:
    row: Row
    dialect: str
    turns: list[Turn]
    slots: list[tuple[int, Slot]]  # in prompt order, each with the index of its turn
    spare: list[MediaRef]  # listed, but with no slot left for them
    tools: list[Any] | None = None
    has_audio: bool = False
    prompt_only: bool = False  # an RL prompt, which has no answer by design
    rejected: "ChatSample | None" = None  # a preference row's other branch


@dataclass(slots=True)
class StoredMedia:
    """What a stored row says of its images, or of its videos. None: the row does not say."""

    refs: list[MediaRef] | None = None
    grids: list[Grid] | None = None
    grid_key: str = ""
    malformed_grids: bool = False
    pixel_rows: int | None = None
    pixel_key: str = ""


@dataclass(slots=True)
class StoredSample:
    """A row that is already tokenized, or rendered to text."""

    row: Row
    key: str
    tokens: "Ints | str"
    media: dict[Kind, StoredMedia]
    response_key: str | None = None  # a rollout dump keeps the response apart from the prompt
    response: "Ints | str | None" = None
    columns: dict[str, "Ints | None"] = field(default_factory=dict)  # a cache; see token_columns.column


Sample: TypeAlias = ChatSample | StoredSample


def media_refs(sample: Sample) -> list[MediaRef]:
    """Of a conversation, in prompt order and then the spare ones."""
    if isinstance(sample, ChatSample):
        return [slot.ref for _, slot in sample.slots if slot.ref] + sample.spare
    return [ref for stored in sample.media.values() for ref in stored.refs or ()]


def dotted(at: KeyPath) -> str:
    """A key path as findings show it: messages[0].content."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in at).removeprefix(".")


def value_at(row: Any, at: KeyPath) -> Any:
    for key in at:
        row = row[key]
    return row


def with_value(row: Row, at: KeyPath, value: Any) -> Row:
    """A copy of `row` with one value replaced. Everything else is shared, not copied."""
    changed = row.copy()
    inner: Any = changed
    for key in at[:-1]:
        inner[key] = inner[key].copy()
        inner = inner[key]
    inner[at[-1]] = value
    return changed
