"""What a model family provides: pure functions from sizes and settings to token layouts."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from vllint.dialects.sample import Grid, Kind
from vllint.media.info import MediaInfo
from vllint.quirks import Quirk
from vllint.settings import Settings

Json = dict[str, Any]
Disagreement = tuple[str, int | str, int | str, str]  # a key of config.json, its value, the other value, and whose


class ModelConfigs(NamedTuple):
    """A model's config.json and its two preprocessors' settings, as transformers would find them."""

    model: Json
    image: Json
    video: Json
    processor: Mapping[str, Any] = MappingProxyType({})  # the processor's own settings
    tokens: Mapping[str, str] = MappingProxyType({})  # what the tokenizer names `image_token` and the like


class VisionTokens(NamedTuple):
    """One that a family lacks is empty."""

    start: str
    end: str
    image: str
    video: str

    @property
    def named(self) -> tuple[str, ...]:
        return tuple(filter(None, self))

    def pad(self, kind: Kind) -> str:
        return self.image if kind == "image" else self.video


class Layout(NamedTuple):
    """What one image or video becomes in the prompt."""

    grid: Grid | None
    runs: tuple[int, ...]  # the length of each run of pad tokens
    text: str  # the item's whole text, delimiters included, with each run as one pad token
    frames: int = 1  # after sampling

    @property
    def tokens(self) -> int:
        return sum(self.runs)


class Rejection(NamedTuple):
    """Why the processor raises on an item. The reason completes "image 0 ..."."""

    cause: Literal["geometry", "library", "damage"]
    reason: str
    remedy: str = ""


class Prepared(NamedTuple):
    """An image or a clip as a trainer hands it to the processor: already resized, and already sampled."""

    width: int
    height: int
    seconds: tuple[float, ...] = ()  # when each frame of a clip is shown
    resize: bool = True  # whether the processor then applies its own limits


class Family(Protocol):
    @property
    def name(self) -> str:
        """As its preset is called."""

    @property
    def notices(self) -> tuple[str, ...]: ...

    @property
    def is_qwen(self) -> bool:
        """Whether it is one of those whose ChatML and video the trainers are modelled for."""

    @property
    def has_grids(self) -> bool:
        """Whether the processor returns a grid for each item, and obeys pixel limits."""

    @property
    def view(self) -> int | None:
        """The tokens of one tile or view, where that is fixed."""

    @property
    def joins_views(self) -> bool:
        """Whether one run can hold several views."""

    @property
    def minds_company(self) -> bool:
        """Whether an image is laid out differently when its row has others; see `among_others`."""

    @property
    def default_system(self) -> str:
        """What the published chat template says where a row has no system turn."""

    @property
    def samples_frames(self) -> bool:
        """Whether the processor samples a video, or keeps every frame."""

    @property
    def tokens(self) -> VisionTokens: ...

    @property
    def turn_tokens(self) -> tuple[str, ...]:
        """The tokens that delimit turns and documents."""

    @property
    def media_roles(self) -> tuple[str, ...] | None:
        """The roles whose media the published chat template keeps. None: all."""

    @property
    def runs_per_frame(self) -> bool:
        """Whether a video is one run for each T, with timestamps between."""

    @property
    def box_scale(self) -> int | None:
        """The top of the grounding coordinate range. None: boxes are in pixels."""

    @property
    def needs_token_types(self) -> bool:
        """Whether the model raises without `mm_token_type_ids`."""

    @property
    def time_step(self) -> float | None:
        """Rotary positions for each second of video. None: one for each T."""

    def among_others(self) -> "Family": ...

    def measures(self, kind: Kind) -> bool:
        """Whether `layout` knows this kind. If not, the real processor is run."""

    def marker(self, kind: Kind) -> str:
        """What the chat template writes for one item."""

    def patch(self, kind: Kind) -> int: ...

    def merge(self, kind: Kind) -> int: ...

    def limit(self, setting: str) -> int:
        """The value in force for `min_pixels` or `max_pixels`, with or without `video_` before it."""

    def layout(self, kind: Kind, info: MediaInfo) -> Layout | Rejection: ...

    def with_settings(self, settings: Settings) -> "Family": ...

    def prepared_layout(self, kind: Kind, media: Prepared) -> Layout | Rejection: ...

    def with_quirks(self, quirks: frozenset[Quirk]) -> "Family": ...

    def published(self, image: Json | None = None, video: Json | None = None) -> "Family":
        """Under the model's own settings, not the user's, with these keys of its processors' configs changed."""

    def disagreements(self, configs: ModelConfigs, token_ids: dict[str, int]) -> list[Disagreement]:
        """Where config.json and the processor differ."""


def runs_of(family: Family, kind: Kind, grid: Grid, per_frame: bool) -> tuple[int, int]:
    """How many runs a grid asks for, and the tokens in each."""
    t, h, w = grid
    each = h * w // family.merge(kind) ** 2
    return (t, each) if per_frame and kind == "video" else (1, t * each)
