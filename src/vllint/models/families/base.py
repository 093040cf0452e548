"""What a model family provides: pure functions from sizes and settings to token layouts."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from vllint.core.findings import Failure
from vllint.core.settings import Settings
from vllint.data.dialects.sample import Grid
from vllint.media.kinds import MODALITIES
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.models.families.audio_encoders import AudioEncoder
from vllint.models.transformers_versions import Quirk

Json = dict[str, Any]
Disagreement = tuple[str, int | str, int | str, str]  # a key of config.json, its value, the other value, and whose
MEDIA_SETTINGS = ("min_pixels", "max_pixels", "video_max_pixels", "fps", "max_frames", "num_frames")
TOO_SHORT = Failure("geometry", "is too short to give a token", "Use a longer clip.")
TO_NOTHING = Failure("geometry", "would be resized to nothing")


class UnsupportedKind(Failure):
    """The failure of a media item whose kind the model's processor does not take."""


class ModelConfigs(NamedTuple):
    """A model's config.json and its preprocessors' settings, as transformers would find them."""

    model: Json
    image: Json
    video: Json
    processor: Mapping[str, Any] = MappingProxyType({})  # the processor's own settings
    tokens: Mapping[str, str] = MappingProxyType({})  # what the tokenizer names `image_token` and the like
    audio: Mapping[str, Any] = MappingProxyType({})  # the feature extractor's settings
    # `min_pixels` and `max_pixels` in tokenizer_config.json. The whole processor passes them to its parts in each call.
    call_limits: Mapping[str, int] = MappingProxyType({})


class MediaTokens(NamedTuple):
    """One that a family lacks is empty."""

    start: str
    end: str
    image: str
    video: str
    audio: str = ""
    audio_start: str = ""
    audio_end: str = ""

    @property
    def named(self) -> tuple[str, ...]:
        return tuple(filter(None, self))

    def pad(self, kind: Kind) -> str:
        return getattr(self, kind, "")

    def delimiters(self, kind: Kind) -> tuple[str, str]:
        return getattr(self, f"{kind}_start", self.start), getattr(self, f"{kind}_end", self.end)


class Layout(NamedTuple):
    """What one item becomes in the prompt."""

    grid: Grid | None
    runs: tuple[int, ...]  # the length of each run of pad tokens
    text: str  # the item's whole text, delimiters included, with each run as one pad token
    frames: int = 1  # after sampling

    @property
    def tokens(self) -> int:
        return sum(self.runs)


class Prepared(NamedTuple):
    """An image or a clip as a trainer hands it to the processor: already resized, and already sampled."""

    width: int
    height: int
    seconds: tuple[float, ...] = ()  # when each frame of a clip is shown
    resize: bool = True  # whether the processor then applies its own limits


class Family:
    """The defaults are those of a processor that has no pixel limits, and no quirks that vllint knows."""

    name: str  # as its preset is called
    tokens: MediaTokens
    configs: ModelConfigs  # that it was built from
    turn_tokens: tuple[str, ...] = ()  # those that delimit turns and documents
    notices: tuple[str, ...] = ()
    grid_kinds: tuple[Kind, ...] = ()  # for these the processor returns a grid that vllint knows
    obeys: tuple[str, ...] = ()  # those of MEDIA_SETTINGS that its processor has
    left_to_processor: tuple[Kind, ...] = ()  # for these `layout` has no answer, so the real processor is run
    view: int | None = None  # the tokens of one tile or view, where that is fixed
    joins_views = False  # one run can hold several views
    depends_on_other_images = False  # an image is laid out differently when its row has others; see `among_others`
    numbers_items = False  # see `numbered`
    stacks_videos = False  # into one tensor, so a row's videos need equally many frames
    runs_per_frame = False  # a video is one run for each T, with timestamps between
    writes_chatml = False  # with Qwen's tool format, so vllint can stand in for its template and find its answers
    default_system = ""  # what the published chat template says where a row has no system turn
    media_roles: tuple[str, ...] | None = None  # the roles whose media that template keeps. None: all
    box_scale: int | None = None  # the top of the grounding coordinate range. None: boxes are in pixels
    needs_token_types = False  # the model raises without `mm_token_type_ids`
    needs_both_limits = False  # under Quirk.LONE_MAX_PIXELS_IGNORED
    preprocessors = ("", "")  # transformers' classes for images and videos, to run a preset
    time_step: float | None = None  # rotary positions for each second of video. None: one for each T
    audio_encoder: AudioEncoder | None = None  # None: it takes no audio
    uses_audio_in_video = False  # it can take a video's sound between the frames
    expands_in_model = False  # ids that have one pad for each sound
    own_template = ""  # what its processor has where the folder gives it none; the tokenizer's is then not used

    @property
    def has_grids(self) -> bool:
        return bool(self.grid_kinds)

    @property
    def samples_frames(self) -> bool:
        """Whether the processor samples a video, or keeps every frame."""
        return False

    def measures(self, kind: Kind) -> bool:
        return kind not in self.left_to_processor

    def layout(self, kind: Kind, info: MediaInfo) -> Layout | Failure:
        """A family answers for the modalities that it takes, and leaves the rest to this."""
        return self.takes_none(kind)

    @staticmethod
    def takes_none(kind: Kind) -> Failure:
        remedy = "Give its frames as images." if MODALITIES[kind].frames else "Train a model that does."
        return UnsupportedKind("library", f"is {MODALITIES[kind].noun}, and this model's processor takes none", remedy)

    def sound_layout(self, frames: int) -> Layout | Failure:
        assert self.audio_encoder is not None
        tokens = self.audio_encoder.tokens_of(frames)
        return Layout(None, (tokens,), self.sound_text, frames) if tokens > 0 else TOO_SHORT

    @property
    def sound_text(self) -> str:
        """What the processor puts in the place of the marker."""
        return self.pad("audio")

    def with_sound(self, video: Layout, sound: Layout) -> Layout:
        """Only if it `hears_videos`."""
        raise NotImplementedError

    def prepared_layout(self, kind: Kind, media: Prepared) -> Layout | Failure:
        return self.layout(kind, MediaInfo(media.width, media.height, ""))

    def pad(self, kind: Kind) -> str:
        return self.tokens.pad(kind)

    def marker(self, kind: Kind) -> str:
        """What the chat template writes for one item, within any delimiters."""
        return self.pad(kind)

    def span(self, kind: Kind) -> str:
        """One pad between its delimiters."""
        return self.pad(kind).join(self.tokens.delimiters(kind))

    def written(self, kind: Kind) -> str:
        """All that the chat template writes for one item."""
        return self.span(kind)

    def numbered(self, layouts: list[Layout]) -> list[Layout]:
        """Those of one row, in prompt order, each with the number that the processor writes before it."""
        return layouts

    def patch(self, kind: Kind) -> int:
        return 14

    def merge(self, kind: Kind) -> int:
        return 1

    def limit(self, setting: str) -> int:
        """The value in force for `min_pixels` or `max_pixels`, with or without `video_` before it."""
        return 0

    def among_others(self) -> Self:
        return self

    def called_directly(self) -> Self:
        """As its preprocessors behave without the arguments that the whole processor gives them."""
        return self

    def with_settings(self, settings: Settings) -> Self:
        return self

    def with_quirks(self, quirks: frozenset[Quirk]) -> Self:
        return self

    def published(self, image: Json | None = None, video: Json | None = None) -> Self:
        """Under the model's own settings, not the user's, with these keys of its processors' configs changed."""
        return self

    def disagreements(self, configs: ModelConfigs, token_ids: dict[str, int]) -> list[Disagreement]:
        """Where config.json and the processor differ."""
        return []

    def changed(self, **attributes: Any) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        return other


def runs_of(family: Family, kind: Kind, grid: Grid, per_frame: bool) -> tuple[int, int]:
    """How many runs a grid asks for, and the tokens in each."""
    t, h, w = grid
    each = h * w // family.merge(kind) ** 2
    return (t, each) if per_frame and kind == "video" else (1, t * each)
