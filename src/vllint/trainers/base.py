"""What a trainer adds to a model: how it finds, loads and resizes media, reads a row, labels it and cuts it.

The defaults are those of a trainer that hands paths and typed parts straight to the processor.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

from vllint import quirks
from vllint.dialects.sample import ChatSample, Kind, MediaRef, Sample, Text
from vllint.families.base import Family, Json, Layout, Prepared, Rejection
from vllint.media.info import MediaInfo
from vllint.media.library import IN_MEMORY
from vllint.models.model import Model
from vllint.quirks import Quirk
from vllint.settings import Settings, flag
from vllint.trainers.pieces import ANSWER, HEADER, TRAINED, Piece, chatml, shared_start, split_at_answers
from vllint.trainers.reading import Reading, Remark

Options = tuple[tuple[str, Any], ...]
AMONG_OTHERS: Options = (("among others", True),)  # the row has several images, and the family minds

_COMPARED_FAMILIES = ("qwen2-vl", "qwen2.5-vl", "qwen3-vl")
_PATH_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", IN_MEMORY)
_WAY_ROUND = "Convert it to JPEG or PNG, or open it with Pillow before it goes to the processor."


class Refusal(NamedTuple):
    """What a trainer does with a long row in place of cutting it."""

    effect: Literal["drops", "raises"]
    action: str  # completes "so the trainer ..."


class Ignored(NamedTuple):
    setting: str
    message: str
    remedy: str | None = None


class Trainer:
    name: ClassVar[str]
    title: ClassVar[str]  # with the version that it was compared with
    # The transformers releases under which the real trainer was recorded. The first is the default.
    compared: ClassVar[tuple[str, ...]] = (quirks.NEWEST,)
    default_max_length: ClassVar[int | None] = None
    loads_with_datasets: ClassVar[bool] = False
    datasets_version: ClassVar[str | None] = None  # where it pins one
    setting_names: ClassVar[dict[str, str]] = {}  # its own, by Settings field
    is_plain: ClassVar[bool] = False  # the processor alone, so the processor can be run on a whole row
    opens_with_pillow: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options: dict[str, Any] = dict(settings.trainer_options)
        self.transformers = settings.transformers or self.compared[0]
        self.quirks = quirks.quirks_of(self.transformers)

    def with_setting(self, setting: str, value: Any) -> Self:
        changes: dict[str, Any] = {setting: value}
        least, most = self.settings.min_pixels, self.settings.max_pixels
        if setting == "max_pixels" and least and least > value:
            changes["min_pixels"] = value
        elif setting == "min_pixels" and most and most < value:
            changes["max_pixels"] = value
        return type(self)(replace(self.settings, **changes))

    def spelled(self, setting: str, value: Any) -> str:
        """A setting for a message: as vllint's flag, and under the trainer's own name."""
        own = self.setting_names.get(setting)
        return f"{flag(setting)} {value}" + (f" ({own})" if own else "")

    def notices(self, family: Family) -> list[str]:
        """What the user should know of how far the results can be trusted."""
        found = list(family.notices)
        if family.measures("image") and not family.measures("video"):
            found.append(f"any video for {family.name} goes through the real processor, which is slower")
        recorded = any(quirks.is_release(self.transformers, release) for release in self.compared)
        if recorded and family.name in _COMPARED_FAMILIES:
            return found
        if self.is_plain and quirks.is_release(self.transformers, quirks.NEWEST):  # every family is held to this one
            return found
        return [
            *found,
            f"{self.title} was never compared with vllint for {family.name} under transformers {self.transformers}, "
            f"only for the Qwen families under {', '.join(self.compared)}; counts may differ",
        ]

    def ignored_settings(self, model: Model) -> Iterator[Ignored]:
        family = model.family
        if not family.has_grids:
            for setting in ("min_pixels", "max_pixels", "video_max_pixels", "fps", "max_frames"):
                if getattr(self.settings, setting):
                    message = f"{flag(setting)} does nothing for {family.name}: its processor's config sets the sizes"
                    yield Ignored(flag(setting), message)
        elif self.settings.max_frames and family.is_qwen and not family.samples_frames:
            message = "--max-frames does nothing without --fps: this model's processor keeps every frame"
            yield Ignored("--max-frames", message, "Give --fps too.")
        if self._loses_max_pixels(family):
            message = (
                f"max_pixels without min_pixels does nothing for {family.name} in transformers {self.transformers}"
            )
            yield Ignored("--max-pixels", message, "Give min_pixels too, here and in training.")

    @property
    def on_failure(self) -> str | None:
        """What it does with a row that it can't load. Completes "the trainer ..."."""
        return "stops with an error"

    # Media.

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        """Where relative media paths start, in order. "" is the working directory."""
        return (self.settings.media_root or "",)

    def pixel_limit(self, family: Family, setting: str) -> int:
        """The value in force for `min_pixels` or `max_pixels`, with or without `video_` before it."""
        return family.limit(setting)

    def item_options(self, sample: ChatSample, ref: MediaRef) -> Options:
        """The settings that the row gives this one item."""
        return ()

    def shows_sideways(self, kind: Kind) -> bool:
        """Whether it ignores the rotation that a file asks for."""
        return kind == "image" and (self.opens_with_pillow or Quirk.PATHS_IGNORE_EXIF in self.quirks)

    def layout(self, family: Family, kind: Kind, info: MediaInfo, options: Options = ()) -> Layout | Rejection:
        if family.minds_company and AMONG_OTHERS[0] in options:
            family = family.among_others()
        prepared = self.prepare(family, kind, self.as_loaded(kind, info), options)
        if prepared is None:
            return self.processor(family).layout(kind, self.as_loaded(kind, info))
        return prepared if isinstance(prepared, Rejection) else self.processor(family).prepared_layout(kind, prepared)

    def as_loaded(self, kind: Kind, info: MediaInfo) -> MediaInfo:
        if info.rotated and self.shows_sideways(kind):
            return info._replace(width=info.height, height=info.width)
        return info

    def prepare(self, family: Family, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Rejection | None:
        """Its own resizing and sampling. None: the processor gets the file."""
        return None

    def processor(self, family: Family) -> Family:
        """The family as this trainer sets its processor up."""
        if self._loses_max_pixels(family):
            family = family.published().with_settings(replace(self.settings, max_pixels=None))
        return family.with_quirks(self.quirks)

    def is_comparable(self, kind: Kind, options: Options) -> bool:
        """Whether the real processor, given the file or the result of `prepare`, sees what it would in training."""
        return True

    def load_failure(self, kind: Kind, info: MediaInfo) -> Rejection | None:
        """Why it can't load a file that is sound."""
        if kind != "image" or (info.format in _PATH_FORMATS and not info.animated):
            return None
        if self.opens_with_pillow or Quirk.PATHS_SKIP_PILLOW not in self.quirks:
            return None
        form = f"an animated {info.format}" if info.animated else f"in {info.format} format"
        version = ".".join(self.transformers.split(".")[:2])
        return Rejection("library", f"is {form}, which transformers {version} can't load from a path", _WAY_ROUND)

    def _loses_max_pixels(self, family: Family) -> bool:
        alone = bool(self.settings.max_pixels) and not self.settings.min_pixels
        return alone and Quirk.LONE_MAX_PIXELS_IGNORED in self.quirks and family.name == "qwen3-vl"

    # Text.

    def read(self, sample: ChatSample, model: Model) -> Reading:
        """The conversation as it understands it, and what it does that the user may not expect."""
        return Reading(sample)

    def keeps_media(self, model: Model, role: str, first: bool, kind: Kind) -> bool:
        return model.keeps_media(role, first, kind)

    def arrange(self, sample: ChatSample, layouts: list[Layout]) -> tuple[list[Layout], Remark | None]:
        """The layouts that it writes into the prompt, should they not be the items' own."""
        return layouts, None

    def messages(self, sample: ChatSample) -> list[Json]:
        """The conversation as the chat template gets it. Media parts hold only their type."""
        return [
            {
                "role": turn.role,
                "content": [
                    {"type": "text", "text": part.text} if isinstance(part, Text) else {"type": part.kind}
                    for part in turn.parts
                ],
                **(turn.extras or {}),
            }
            for turn in sample.turns
        ]

    def pieces(self, sample: ChatSample, model: Model) -> list[Piece]:
        """The prompt, with one pad for each item. Raises TemplateRefusedError."""
        if model.template is None:
            return split_at_answers(chatml(sample, model.family))
        messages, render = self.messages(sample), model.template.render
        text = render(messages, sample.tools, prompt=sample.prompt_only)
        if model.family.is_qwen:
            return split_at_answers(text)
        # In any other template, an answer is what its turn adds to the prompt that asks for it.
        pieces, done = [], 0
        for index, turn in enumerate(sample.turns):
            if index and turn.role == "assistant":
                asked, answered = (
                    render(messages[:index], sample.tools, prompt=True),
                    render(messages[: index + 1], sample.tools),
                )
                start, stop = (max(shared_start(text, part), done) for part in (asked, answered))
                pieces += [Piece(text[done:start]), Piece("", HEADER), Piece(text[start:stop], ANSWER | TRAINED)]
                done = max(start, stop)
        return [*pieces, Piece(text[done:])]

    def trained_ranges(self, ids: list[int], model: Model) -> list[range] | None:
        """For a trainer that finds its labels in the tokens, not in the turns."""
        return None

    # Length.

    def model_limit(self, model: Model) -> int | None:
        """The limit that it takes from the model, when none is given."""
        return None

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        """The limit for this row, given the run's."""
        return limit

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Refusal:
        """What it keeps of a row that is too long. `other_answer` is the length of a preference row's other answer."""
        return tokens[:limit]
