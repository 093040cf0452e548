from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from vllint.dialects.sample import ChatSample, Grid, Kind, MediaRef, Sample, StoredSample
from vllint.families.base import Layout, Rejection
from vllint.measure.spans import Markup, Span
from vllint.media.info import MediaFault, MediaInfo
from vllint.media.library import MediaLibrary, local_path
from vllint.models.model import Model
from vllint.settings import Settings
from vllint.trainers.base import Options, Trainer
from vllint.trainers.reading import Reading
from vllint.wording import quoted

SampleT = TypeVar("SampleT", bound=Sample, covariant=True)


@dataclass(slots=True)
class Item:
    """One image or video of a row."""

    kind: Kind
    index: int  # among the row's items of this kind
    ref: MediaRef | None
    # From the file: `info` or `fault`; then, from the processor, `layout` or `rejection`.
    info: MediaInfo | None = None
    fault: MediaFault | None = None
    layout: Layout | None = None
    rejection: Rejection | None = None
    # From a stored row. `spans` is None when the row's spans can't be told apart by item.
    grid: Grid | None = None
    spans: list[Span] | None = None
    options: Options = ()  # what the row sets for this item, where the trainer reads that

    @property
    def name(self) -> str:
        return f"{self.kind} {self.index}"

    @property
    def label(self) -> str:
        """The name, with the file's path if it has one."""
        path = local_path(self.ref.value) if self.ref else None
        return self.name if path is None else f"{self.name} ({quoted(path)})"


class Engine(Protocol):
    def measure_item(self, item: Item, context: "Context") -> None:
        """Set the layout or the rejection of an item whose header has been read."""

    def measure_chat(self, row: "ChatRow") -> None: ...

    def text_length(self, text: str) -> int | None:
        """The tokens in rendered text, if this engine counts them itself."""


@dataclass(frozen=True)
class Context:
    """Everything that one dataset's rows are measured under."""

    settings: Settings
    model: Model
    trainer: Trainer
    engine: Engine
    media: MediaLibrary
    max_length: int | None
    cache: dict[Any, Any] = field(default_factory=dict)  # results that rows share


@dataclass(slots=True)
class Measurement(Generic[SampleT]):
    sample: SampleT
    context: Context
    items: list[Item]  # in prompt order
    # Stored rows only.
    markup: Markup = field(default_factory=Markup)
    content: tuple[int, int] = (0, 0)  # without padding
    per_frame: bool = False  # a video here is one run for each T
    expanded: bool = True  # False for text that still has one pad for each item
    unpaired: dict[Kind, int] = field(default_factory=dict)  # spans found, where they don't fit the items
    wanted_runs: list[int] | None = None  # without grids: what the files give, if that is another number of runs
    opaque: str | None = None  # why the spans were not read
    # A conversation under a trainer other than `hf`. `sample` is then as the trainer reads it, not as it is written.
    reading: Reading | None = None
    written: ChatSample | None = None
    layouts: list[Layout] | None = None  # as the trainer writes them into the prompt
    other_branch: "Measurement[Any] | None" = None  # of a preference row
    # What the real processor made of a conversation, under the processor engine.
    real_length: int | None = None
    real_error: str | None = None
    # Where vllint has no layout for an item: finds the end of the media and the start of the answer in the real ids.
    real_extent: Callable[[], tuple[int, int | None]] | None = None
    memo: dict[str, Any] = field(default_factory=dict)  # results that several rules share


ChatRow = Measurement[ChatSample]
StoredRow = Measurement[StoredSample]
AnyRow = Measurement[Sample]
