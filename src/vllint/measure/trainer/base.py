"""What a trainer adds to a model: how it finds, loads and resizes media, reads a row, labels it and cuts it.

The defaults are those of a trainer that hands paths and typed parts straight to the processor.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

from vllint.core.findings import DraftFinding, Failure
from vllint.core.settings import Settings, flag
from vllint.data.containers.base import Source
from vllint.data.dialects import read_sample
from vllint.data.dialects.assembly import without_kind
from vllint.data.dialects.forms import Form
from vllint.data.dialects.sample import ChatSample, MediaRef, Row, Sample
from vllint.data.dialects.skeleton import KeyUse
from vllint.data.dialects.view import View, parse_columns
from vllint.measure.trainer import audio as sounds
from vllint.measure.trainer.config import Section, TrainConfig
from vllint.measure.trainer.conversation import Reading
from vllint.measure.trainer.pieces import Piece, chatml, split_at_answers, split_by_rendering
from vllint.measure.trainer.video_readers import FAILURES, MAY_MISS, by_decord
from vllint.media.kinds import KINDS, MODALITIES
from vllint.media.kinds.base import IN_MEMORY, Kind, MediaInfo, Sound
from vllint.models import transformers_versions as quirks
from vllint.models.families.base import MEDIA_SETTINGS, Family, Layout, Prepared
from vllint.models.model import Model
from vllint.models.transformers_versions import Quirk

Options = tuple[tuple[str, Any], ...]

AMONG_OTHERS: Options = (("among others", True),)  # the row has several images, and that changes their layout
QWEN_VL = ("qwen2-vl", "qwen2.5-vl", "qwen3-vl")
OTHER_FAMILIES = (
    "qwen3.5", "glm-4v", "glm-4.6v", "gemma3", "gemma3n", "gemma4", "minicpm-v-4.6", "internvl", "llava", "llava-next",
    "llava-onevision", "pixtral", "idefics3",
)  # fmt: skip
_PLAIN_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", IN_MEMORY)  # every decoder of pictures knows them
_CONVERT = "Convert it to JPEG or PNG."
_WAY_ROUND = "Convert it to JPEG or PNG, or open it with Pillow before it goes to the processor."
_PILLOW_FAILURES = {
    "text": Failure("library", "has a compressed chunk past Pillow's limit of 1 MB", "Save it without its metadata."),
    "heif": Failure("unreadable", "is HEIC, which Pillow can't read", _CONVERT),
}
_BAD_CHECKSUM = Failure("unreadable", "has a wrong checksum over its pixels")
_NEEDS_LIBHEIF = Failure("skipped", "HEIC is not decoded here, and in training needs torchcodec and libheif")
_STOPS = "stops with an error"
_UNSET = Settings()


class LoadedFile(NamedTuple):
    """One file of a run, for what only several rows or datasets together show."""

    trainer: "Trainer"  # with the options of this file's dataset
    dataset: str
    rows: int
    notes: Callable[[], Iterable[tuple[int, int | None, Any]]]  # the trainer's own, each after its row and line


class OwnSetting(NamedTuple):
    name: str
    value: Any


class Trainer:
    name: ClassVar[str]
    title: ClassVar[str]  # with the version that it was compared with
    # The transformers releases under which the real trainer was recorded. The first is the default.
    compared: ClassVar[tuple[str, ...]] = (quirks.NEWEST,)
    compared_families: ClassVar[tuple[str, ...]] = QWEN_VL  # under the first of those
    default_max_length: ClassVar[int | None] = None
    loads_with_datasets: ClassVar[bool] = False
    datasets_version: ClassVar[str | None] = None  # where it pins one
    collates_raw_rows: ClassVar[bool] = False  # it has no loader, but takes rows as they are stored
    lists_unsorted: ClassVar[bool] = False  # a folder's files, so that any may be the first to be loaded
    joins_datasets: bool = False  # with all their columns, whose types must then agree
    keeps_blank_cells: ClassVar[bool] = False  # of a CSV, as text
    setting_names: ClassVar[dict[str, str]] = {}  # its own, by Settings field
    adapter: ClassVar[str | None] = None  # the name of the module that runs the real one
    is_plain: ClassVar[bool] = False  # the processor alone, so the processor can be run on a whole row
    opens_with_pillow: ClassVar[bool] = False
    opens_sequence: ClassVar[bool] = True  # the tokenizer adds its own BOS, unless the text starts with one
    types_content: ClassVar[bool] = False  # a string reaches the chat template as a list of one part
    leaves_out_untaken: bool = False  # media of a kind that the model lacks, without raising
    reads_forms: ClassVar[tuple[Form, ...]] = ()  # its loader refuses rows in the others
    unfollowed_kinds: ClassVar[tuple[Kind, ...]] = ("audio",)  # their files are opened, but not counted
    sound_loader = staticmethod(sounds.by_torchcodec)

    def __init__(self, settings: Settings, model: Model, family: Family) -> None:
        self.settings, self.model, self.family = settings, model, family
        self.options: dict[str, Any] = dict(settings.trainer_options)
        self.transformers = settings.transformers or self.compared[0]
        self.quirks = quirks.quirks_of(self.transformers)
        self.processor = self.set_up_processor()

    @cached_property
    def spans(self) -> dict[Kind, str]:
        return {kind: self.family.written(kind) for kind in KINDS}

    @cached_property
    def markers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(self.family.marker, KINDS))))

    @staticmethod
    def read_config(section: Section, config: TrainConfig) -> bool:
        """Fill `config` from the file, if it is this trainer's."""
        return False

    def with_setting(self, setting: str, value: Any) -> Self:
        """Some trainers leave a setting to the processor and some apply it themselves, so both get it."""
        changes: dict[str, Any] = {setting: value}
        family = self.family.with_settings(_UNSET.changed(**changes))
        least, most = self.settings.min_pixels, self.settings.max_pixels
        if setting == "max_pixels" and least and least > value:
            changes["min_pixels"] = value
        elif setting == "min_pixels" and most and most < value:
            changes["max_pixels"] = value
        return type(self)(self.settings.changed(**changes), self.model, family)

    def own_options(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Those settings as the real one's config would hold them."""
        names = self.setting_names
        return {names[name]: value for name, value in settings.items() if names.get(name, "").isidentifier()}

    def assumed_options(self) -> dict[str, Any]:
        """What vllint takes the real one's config to hold, where none is given."""
        return {}

    def own_setting(self, setting: str, value: Any) -> OwnSetting | None:
        """What to tell the real one, so that it really has this value with this model and config."""
        if name := self.setting_names.get(setting):
            return OwnSetting(name, value)
        is_processors = setting in ("min_pixels", "max_pixels") and not self.is_plain
        return OwnSetting(f"the processor's {setting}", value) if is_processors else None

    def describe_setting(self, setting: str, value: Any) -> str:
        """A setting for a message: as vllint's flag, and under the trainer's own name."""
        if (own := self.own_setting(setting, value)) is None:
            return f"{flag(setting)} {value}"
        return f"{flag(setting)} {value} ({own.name}{'' if own.value == value else f'={own.value}'})"

    def notices(self) -> list[str]:
        """What the user should know of how far the results can be trusted."""
        family = self.family
        found = list(family.notices)
        if family.measures("image") and not family.measures("video"):
            found.append(f"any video for {family.name} goes through the real processor, which is slower")
        releases = self.compared if family.name in QWEN_VL else self.compared[:1]
        if not self.is_compared:
            found.append(f"{self.title} was never compared with vllint for {self.pairing}, so counts are estimates")
        elif not any(quirks.is_release(self.transformers, release) for release in releases):
            found.append(
                f"{self.title} was never compared with vllint for {family.name} under transformers "
                f"{self.transformers}, only under {', '.join(releases)}; counts may differ"
            )
        return found

    def ignored_settings(self) -> Iterator[DraftFinding]:
        family = self.family
        for setting in MEDIA_SETTINGS:
            if getattr(self.settings, setting) and setting not in family.obeys:
                message = f"{flag(setting)} does nothing for {family.name}: its processor's config sets the sizes"
                yield DraftFinding(message, flag(setting))
        if self.settings.max_frames and "video" in family.grid_kinds and not family.samples_frames:
            message = "--max-frames does nothing without --fps: this model's processor keeps every frame"
            yield DraftFinding(message, "--max-frames", remedy="Give --fps too.")
        if self.settings.audio_in_video and not family.uses_audio_in_video:
            yield DraftFinding(f"--audio-in-video does nothing for {family.name}", "--audio-in-video")
        if self._loses_max_pixels():
            message = (
                f"max_pixels without min_pixels does nothing for {family.name} in transformers {self.transformers}"
            )
            yield DraftFinding(message, "--max-pixels", remedy="Give min_pixels too, here and in training.")

    @property
    def on_failure(self) -> str:
        """What it does with a row that it can't load. Completes "the trainer ..."."""
        return _STOPS

    @property
    def skips_failures(self) -> bool:
        return self.on_failure != _STOPS

    @property
    def is_compared(self) -> bool:
        """vllint was held against the real trainer for this family, under some version of transformers."""
        return self.is_plain or self.family.name in self.compared_families

    @property
    def pairing(self) -> str:
        """What `is_compared` is about."""
        return self.family.name + (f" under the template {name}" if (name := self.options.get("template")) else "")

    def refusals(self) -> Iterator[DraftFinding]:
        """Why it does not start with this model."""
        return iter(())

    def unmodelled(self) -> list[str]:
        """Settings from outside a config that may change the data, and that vllint can't follow."""
        is_known = self._named_reader is None or self._named_reader in FAILURES
        return [] if is_known else [f"{self.reader_variable} names a reader other than torchcodec and decord"]

    # Loading.

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        """With what its loader settles from the start of one dataset's files, such as the dialect."""
        return settings

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        """What it refuses in a file, given every key that any row has."""
        return iter(())

    def check_size(self, rows: int, dropped: int) -> Iterator[DraftFinding]:
        """What it refuses, given the rows of all its training sets and how many of them it drops."""
        return iter(())

    def note_taker(self) -> Callable[[ChatSample], Any] | None:
        """For one shard. It gives a note for `check_together` of some rows, and None of the rest."""
        return None

    def check_together(self, files: list[LoadedFile]) -> Iterator[tuple[LoadedFile, DraftFinding]]:
        """What it crashes on, though each row is sound."""
        return iter(())

    @property
    def may_mistake_template(self) -> bool:
        return False

    def template_fault(self, sample: ChatSample) -> DraftFinding | None:
        """How the template that it was given writes this row otherwise than the model's own would."""
        return None

    def view(self) -> View:
        return View(dict(self.settings.columns))

    @property
    def own_keys(self) -> Mapping[str, KeyUse]:
        """Keys that it reads at any depth of a row, and that the dialects don't."""
        return {}

    def sample_of(self, row: Any) -> Sample:
        """Takes a row of its `view`. Raises NotASampleError."""
        return read_sample(row)

    # Media.

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        """Where relative media paths start, in order. "" is the working directory."""
        return (self.settings.media_root or "",)

    def pixel_limit(self, setting: str) -> int:
        """The value in force for `min_pixels` or `max_pixels`, with or without `video_` before it."""
        return self.family.limit(setting)

    @property
    def decodes_on_load(self) -> bool:
        """`datasets` opens a row's images as it hands the row over, even one that is then dropped."""
        return bool(self.options.get("decoded_columns"))

    def item_options(self, sample: ChatSample, row: Row, ref: MediaRef) -> Options:
        """The settings that the row gives this one item."""
        return ()

    def for_item(self, options: Options) -> "Trainer":
        """The one to ask how this item is opened, should it not open all alike."""
        return self

    def shows_sideways(self, kind: Kind) -> bool:
        """Whether it ignores the rotation that a file asks for."""
        return kind == "image" and (self.opens_with_pillow or Quirk.PATHS_IGNORE_EXIF in self.quirks)

    def layout(self, kind: Kind, info: MediaInfo, options: Options = ()) -> Layout | Failure:
        if info.sound is not None:
            return self._sound_layout(info.sound, options)
        processor = self.processor.among_others() if AMONG_OTHERS[0] in options else self.processor
        info = self.as_loaded(kind, info)
        prepared = self.prepare(kind, info, options)
        if prepared is None:
            return processor.layout(kind, info)
        return prepared if isinstance(prepared, Failure) else processor.prepared_layout(kind, prepared)

    def _sound_layout(self, sound: Sound, options: Options) -> Layout | Failure:
        if (audio_encoder := self.processor.audio_encoder) is None:
            return self.family.takes_none("audio")
        if "audio" in self.unfollowed_kinds:
            return Failure("skipped", self.why_unfollowed("audio"))
        is_padded = sounds.PADDED in options
        samples = sounds.loaded(
            sound, self.sound_loader, audio_encoder.rate, partial(audio_encoder.frames, is_padded=is_padded)
        )
        return self.processor.sound_layout(audio_encoder.frames(samples, is_padded))

    def pads_sounds(self, row_sounds: list[Sound]) -> list[bool]:
        """Which of a row's sounds are padded to the longest, where that gives them one more frame."""
        audio_encoder = self.processor.audio_encoder
        assert audio_encoder is not None
        frames = partial(audio_encoder.frames, is_padded=False)
        whole = [frames(sounds.loaded(one, self.sound_loader, audio_encoder.rate, frames)) for one in row_sounds]
        return [own < max(whole) for own in whole]

    def why_unfollowed(self, kind: Kind) -> str:
        return f"{kind} is not modelled under {self.name}; `vllint dry-run` asks the real one"

    def as_loaded(self, kind: Kind, info: MediaInfo) -> MediaInfo:
        if info.rotated and self.shows_sideways(kind):
            return info._replace(width=info.height, height=info.width)
        return by_decord(info) if info.fps and self.video_reader == "decord" else info

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        """Its own resizing and sampling. None: the processor gets the file."""
        return None

    def frames_reached(self, info: MediaInfo) -> int:
        """How many of a clip's frames, from its start, it samples among."""
        return info.frames

    def set_up_processor(self) -> Family:
        """The family as this trainer sets its processor up."""
        family = self.family
        if self._loses_max_pixels():
            family = family.published().with_settings(self.settings.changed(max_pixels=None))
        return family.with_quirks(self.quirks)

    def is_comparable(self, kind: Kind, options: Options) -> bool:
        """Whether the real processor, given the file or the result of `prepare`, sees what it would in training."""
        return True

    def load_failure(self, kind: Kind, info: MediaInfo) -> Failure | None:
        """Why it can't load a file that some other decoder would."""
        if kind == "video" and info.fps:
            return None if self.with_decord else FAILURES[self.video_reader].get(info.flaw)
        if not info.flaw and (kind != "image" or (info.format in _PLAIN_FORMATS and not info.animated)):
            return None
        if self.opens_with_pillow or self.decodes_on_load or Quirk.PATHS_SKIP_PILLOW not in self.quirks:
            return _PILLOW_FAILURES.get(info.flaw)
        if info.flaw in ("text", "checksum"):
            return _BAD_CHECKSUM if info.flaw == "checksum" else None
        name = "HEIC" if info.flaw == "heif" else info.format
        if name in ("HEIC", "AVIF") and not info.animated and Quirk.PATHS_LACK_HEIF not in self.quirks:
            return None
        form = f"an animated {name}" if info.animated else f"in {name} format"
        version = ".".join(self.transformers.split(".")[:2])
        remedy = _CONVERT if name == "HEIC" else _WAY_ROUND
        return Failure("library", f"is {form}, which transformers {version} can't load from a path", remedy)

    def load_doubt(self, info: MediaInfo) -> Failure | None:
        """For a file with a flaw and no `load_failure`: why loading it rests on what is installed for training."""
        if info.flaw == "heif":
            return _NEEDS_LIBHEIF
        if info.flaw == "seeking" and self.video_reader == "decord":
            return MAY_MISS
        for reader, failures in FAILURES.items() if self.with_decord else ():
            if failure := failures.get(info.flaw):
                reason = f"{failure.reason}, so it fails if {reader} is the reader that training takes"
                return Failure("library", reason, f"Name the reader in {self.reader_variable}. {failure.remedy}")
        return None

    @property
    def reader_variable(self) -> str | None:
        """The one that names its video reader, if it takes torchcodec or decord as they are installed."""
        return None

    @cached_property
    def _named_reader(self) -> str | None:
        name = self.reader_variable
        return self.options.get(name, os.environ.get(name)) if name else None

    @property
    def video_reader(self) -> str:
        """The one by which a video is counted."""
        return "decord" if self._named_reader == "decord" else "torchcodec"

    @cached_property
    def with_decord(self) -> "Trainer | None":
        """Itself with the other reader, where it is not known which one it has."""
        if self.reader_variable is None or self._named_reader in FAILURES:
            return None
        options = (*self.settings.trainer_options, (self.reader_variable, "decord"))
        return type(self)(self.settings.changed(trainer_options=options), self.model, self.family)

    def _loses_max_pixels(self) -> bool:
        alone = bool(self.settings.max_pixels) and not self.settings.min_pixels
        return alone and Quirk.LONE_MAX_PIXELS_IGNORED in self.quirks and self.family.needs_both_limits

    # Text.

    def reads_marker(self, kind: Kind) -> bool:
        """Whether an optional kind's marker is one, even in a row that lists nothing of that kind."""
        return kind not in self.unfollowed_kinds and bool(self.family.marker(kind))

    def with_known_kinds(self, sample: ChatSample) -> tuple[ChatSample, list[MediaRef]]:
        """What `read` is given, and the media that are taken out since it does not follow them."""
        aside = [ref for ref in sample.refs if ref.kind in self.unfollowed_kinds]
        for kind in {slot.kind for _, slot in sample.slots} | {ref.kind for ref in aside}:
            if not MODALITIES[kind].is_optional:
                continue
            is_meant = any(ref.kind == kind for ref in sample.refs) or self.reads_marker(kind)
            is_meant |= any(slot.kind == kind and slot.offset is None for _, slot in sample.slots)
            if kind in self.unfollowed_kinds or not is_meant:
                sample = without_kind(sample, kind)
        return sample, aside

    @cached_property
    def uses_audio_in_video(self) -> bool:
        return self.settings.audio_in_video and self.family.uses_audio_in_video

    @property
    def passes_silent_videos(self) -> bool:
        """When it takes the sound of videos."""
        return False

    def read(self, sample: ChatSample) -> Reading:
        """The conversation as it understands it, and what it does that the user may not expect."""
        return Reading(sample)

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        return self.model.keeps_media(role, first, kind)

    def arrange(self, reading: Reading, layouts: list[Layout]) -> list[Layout]:
        """The layouts that it writes into the prompt, should they not be the items' own."""
        if self.uses_audio_in_video:
            return sounds.with_merged_sounds(reading, layouts, self.family)
        if self.processor.stacks_videos and not self.is_plain:
            videos = [
                (slot, one)
                for (_, slot), one in zip(reading.sample.slots, layouts, strict=True)
                if slot.kind == "video"
            ]
            if odd := next((slot for slot, one in videos if one.frames != videos[0][1].frames), None):
                message = (
                    "the processor stacks a row's videos, and this one has another number of frames than the first"
                )
                reading.report("trainer-crash", "raises", message, odd.at, "Keep to one video a row.")
        return layouts

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        """The prompt, with one pad for each item. Unless `labelled`, only the text and APART need be right.

        Raises TemplateRefusedError.
        """
        template, asks = self.model.template, sample.prompt_only and not self.is_plain
        if template is None:
            return split_at_answers(chatml(sample, self.family.default_system, self.spans))
        render = partial(template.render, as_parts=self.types_content)
        text = render(sample.turns, sample.tools, asks)
        if not labelled:
            return [(text, 0)]
        return split_at_answers(text) if self.family.writes_chatml else split_by_rendering(text, sample, render)

    def trained_ranges(self, ids: Sequence[int]) -> list[range] | None:
        """For a trainer that finds its labels in the tokens, not in the turns."""
        return None

    @property
    def trains_any_role(self) -> bool:
        """It takes loss on a row that has no assistant's turn too."""
        return False

    @property
    def untrained_ids(self) -> Collection[int]:
        """Tokens that it takes no loss on, wherever they stand."""
        return ()

    # Length.

    def model_limit(self) -> int | None:
        """The limit that it takes from the model, when none is given."""
        return None

    @property
    def reserved_tokens(self) -> int:
        """By how much a row must stay under the length setting."""
        return 0

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        """The limit for this row, given the run's."""
        return limit

    @property
    def most_tries(self) -> int | None:
        """If it draws other rows in place of one that fails: after how many failures in a row it gives up."""
        return None

    @property
    def block_length(self) -> int | None:
        """If it joins all rows, cuts blocks of this length from them, and drops the rest."""
        return None

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Failure:
        """What it keeps of a row that is too long. `other_answer` is the length of a preference row's other answer."""
        return tokens[:limit]


def with_decoded_columns(settings: Settings, source: Source, **options: Any) -> Settings:
    """Note the columns that `datasets` hands over as Pillow images, where the file can tell."""
    if (columns := source.image_columns) is not None:
        renames = parse_columns(dict(settings.columns))
        options["decoded_columns"] = tuple(sorted(renames.get(column, column) for column in columns))
    return settings.changed(trainer_options=(*settings.trainer_options, *options.items()))
