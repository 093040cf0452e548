"""Trainer `swift`: ms-swift's templates, in training mode."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

from vllint.core.findings import DraftFinding, Failure
from vllint.core.messages import counted, quoted
from vllint.core.settings import Settings
from vllint.data.containers.base import Source, first_rows
from vllint.data.dialects.sample import ChatSample, MediaRef, Row, Sample, Slot, Text, Turn
from vllint.data.dialects.skeleton import KeyUse
from vllint.data.dialects.view import View
from vllint.measure.trainer import pieces as chat
from vllint.measure.trainer.audio import add_sound_tracks, by_librosa
from vllint.measure.trainer.base import QWEN_VL, Options, OwnSetting, Trainer
from vllint.measure.trainer.conversation import Reading, media_of, plain_text
from vllint.measure.trainer.pieces import APART as APART
from vllint.measure.trainer.pieces import Piece
from vllint.measure.trainer.token_flags import ANSWER, DELIMITER, PAD, TRAINED, any_with
from vllint.measure.trainer.video_readers import QWEN_VARIABLE
from vllint.media.kinds import KINDS, MARKERS
from vllint.media.kinds.base import Kind, MediaInfo, Sound
from vllint.models.families.base import Family, Layout, Prepared
from vllint.trainers.qwen_vl_utils import Fetcher, options_in
from vllint.trainers.swift.checks import Checks
from vllint.trainers.swift.columns import Columns
from vllint.trainers.swift.config import STRATEGIES as STRATEGIES
from vllint.trainers.swift.config import read_config
from vllint.trainers.swift.grounding import Grounding, options_from
from vllint.trainers.swift.pieces import Writer
from vllint.trainers.swift.registry import registry
from vllint.trainers.swift.templates import (
    COMPARED,
    Notation,
    Template,
    candidates,
    serves,
    template_for,
    usual_template,
)
from vllint.trainers.swift.variables import SETTING_NAMES, TOKEN_LIMITS, arguments_for, with_environment

_MAY_FOLLOW = {
    None: ("system", "user", "assistant", "tool"),
    "system": ("user", "assistant", "tool"),
    "user": ("assistant",),
    "assistant": ("user", "tool"),
    "tool": ("assistant",),
}
_CALLS = ("function_call", "tool_call")
_IMAGE_TAG = re.compile(r"<img>(.{1,4096}?)</img>")
_OF_QWEN = ("min_pixels", "max_pixels", "video_max_pixels", "fps", "max_frames")
_AUDIO_ENCODER = ("qwen2.5-omni", "qwen3-omni", "qwen2-audio", "gemma3n", "gemma4")
_UNMODELLED_VARIABLES = {"SAMPLING_RATE": _AUDIO_ENCODER[:3], "SWIFT_AUDIO_LOAD_BACKEND": _AUDIO_ENCODER}
_UNMODELLED_VARIABLES |= {"VIDEO_LOAD_BACKEND": ("internvl", "glm-4v", "glm-4.6v"), "STACK_FRAMES": ("minicpm-v-4.6",)}
_SPARED = {
    "pads": re.compile(b"(%s+)" % any_with(PAD)),
    "start": re.compile(b"(%s)(?=%s)" % (any_with(DELIMITER), any_with(PAD))),
    "both": re.compile(b"(%s?%s+)" % (any_with(DELIMITER), any_with(PAD))),
}
_SWAPS = "trains on a random other row in its place"


class Swift(Trainer):
    name = "swift"
    adapter = "vllint.trainers.swift.adapter"
    title = "ms-swift 4.6.0"
    compared = ("5.19.0",)
    loads_with_datasets = True
    reads_forms = ("pairs",)
    datasets_version = "4.8"
    opens_sequence = False
    unfollowed_kinds = ()
    sound_loader = staticmethod(by_librosa)
    opens_with_pillow = keeps_blank_cells = True
    setting_names = SETTING_NAMES
    read_config = staticmethod(read_config)

    @property
    def on_failure(self) -> str:
        return "stops with an error" if self.options.get("strict") else _SWAPS

    def ignored_settings(self) -> Iterator[DraftFinding]:
        least, most = (self.pixel_limit(f"video_{end}_pixels") for end in ("min", "max"))
        if self._fetches and most < int(least * 1.05):
            message = f"a frame limit of {most} pixels is lifted to {int(least * 1.05)}, 1.05 times the minimum"
            yield DraftFinding(message, "VIDEO_MAX_PIXELS", remedy="Lower VIDEO_MIN_PIXELS too.")
        if self.settings.num_frames:
            yield DraftFinding("--num-frames does nothing under ms-swift", "--num-frames")
        for setting in () if self._fetches or not self.is_compared else _OF_QWEN:
            if getattr(self.settings, setting) and (setting != "max_pixels" or self._is_variable("MAX_PIXELS")):
                name = self.setting_names[setting]
                remedy = "Give ms-swift's own --max_pixels." if setting == "max_pixels" else None
                yield DraftFinding(f"ms-swift reads {name} only for Qwen's models", name, remedy=remedy)

    def refusals(self) -> Iterator[DraftFinding]:
        """A folder without weights only stands in for the one that is trained, whose name may tell ms-swift more."""
        folder, (types, templates) = self.model.folder, self._candidates
        is_own = (
            self.options.get("model") == self.model.name and folder is not None and any(folder.glob("*.safetensors"))
        )
        for key, names in (("model_type", types), ("template", templates)) if is_own else ():
            if len(names) > 1:
                message = f"ms-swift can't tell the {key} from this model's name: it could be {' or '.join(names)}"
                yield DraftFinding(message, key, remedy=f"Give `{key}`.", effect="raises")
                return

    @cached_property
    def _candidates(self) -> tuple[list[str], list[str]]:
        return candidates(self.model, self.options.get("model_type"), self.options.get("template"))

    @cached_property
    def _chosen(self) -> str | None:
        """The name of the template that the real one would take."""
        names, usual = self._candidates[1], usual_template(self.model)
        return names[0] if len(names) == 1 else usual

    @cached_property
    def _template(self) -> Template | None:
        """The one that is followed."""
        name = self._chosen if serves(self._chosen, self.model) else usual_template(self.model)
        return template_for(name, self.model) if name else None

    def with_setting(self, setting: str, value: Any) -> Self:
        """The search for a pixel limit makes thousands, and none has another template."""
        other = super().with_setting(setting, value)
        vars(other).update(_template=self._template)
        return other

    @cached_property
    def leaves_out_untaken(self) -> bool:  # type: ignore[override]
        return self._template is not None and not self._template.kind.refuses_video

    @property
    def _fetches(self) -> bool:
        return self._template is not None and self._template.kind.loader == "qwen-vl-utils"

    @property
    def reader_variable(self) -> str | None:
        return QWEN_VARIABLE if self._fetches else None

    @cached_property
    def is_compared(self) -> bool:
        return self._chosen in COMPARED.get(self.family.name, ())

    def unmodelled(self) -> list[str]:
        found, usual = [*self.options.get("unmodelled", ()), *super().unmodelled()], usual_template(self.model)
        if usual and not self.is_compared:
            found.append(f"the template {self._chosen} is not modelled for {self.family.name}; {usual} is assumed")
        entry = registry()["models"].get(model_type := self.options.get("model_type"), {})
        if usual and model_type and not any(serves(name, self.model) for name in entry.get("templates", ())):
            found.append(f"the model_type {model_type} is not modelled for {self.family.name}")
        names = (name for name, families in _UNMODELLED_VARIABLES.items() if self.family.name in families)
        return found + [f"the variable {name} is not modelled" for name in names if name in self.options]

    def own_setting(self, setting: str, value: Any) -> OwnSetting | None:
        """Only Qwen's templates read the variables, and there a limit in tokens overrides the one in pixels."""
        name = self.setting_names.get(setting, "")
        if setting == "max_pixels" and (not self._fetches or 0 < (self._max_pixels or 0) < value):
            return OwnSetting("ms-swift's --max_pixels", value)
        if name in TOKEN_LIMITS and TOKEN_LIMITS[name] in self.options:
            return OwnSetting(TOKEN_LIMITS[name], value // (2 * self.family.patch("image")) ** 2)
        return super().own_setting(setting, value)

    def own_options(self, settings: dict[str, Any]) -> dict[str, Any]:
        options = super().own_options(settings) | ({"USE_AUDIO_IN_VIDEO": 1} if settings.get("audio_in_video") else {})
        if not self._fetches and "MAX_PIXELS" in options:
            options["max_pixels"] = options.pop("MAX_PIXELS")
        return options

    def assumed_options(self) -> dict[str, Any]:
        types = [
            key
            for key, one in registry()["models"].items()
            if self._chosen in (*one["templates"], *one["names"].values())
        ]
        types = [key for key in types if key in self._candidates[0]] or types
        return {"template": self._chosen, "model_type": types[0]} if types else {}

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        settings = settings if "task" in dict(settings.trainer_options) else with_environment(settings)
        view = View(dict(settings.columns))
        rows = first_rows(sources)
        columns = (key for row in rows for key in view.names(row).values())
        stored = Columns(dict(settings.trainer_options)).relevant(columns)
        more = ("stored_columns", stored), ("is_csv", sources[0].form == "CSV"), *options_from(rows)
        return settings.changed(trainer_options=(*settings.trainer_options, *more))

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.options)

    @cached_property
    def _checks(self) -> Checks:
        return Checks(self.options, self._columns)

    @cached_property
    def _grounding(self) -> Grounding:
        notation = self._template.kind.notation if self._template else Notation()
        if self._fetches and self.options.get("QWENVL_BBOX_FORMAT", "legacy") != "legacy":
            notation = notation._replace(ref="{}", box="{numbers}")
        return Grounding(self, self._columns, self._checks, notation)

    @cached_property
    def own_keys(self) -> Mapping[str, KeyUse]:
        return self._columns.uses

    def sample_of(self, row: Any) -> Sample:
        return self._columns.sample_of(row)

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        return self._columns.check_file(self.view().names(dict.fromkeys(columns)).values())

    def check_size(self, rows: int, dropped: int) -> Iterator[DraftFinding]:
        if rows == 1 and self.options.get("splits"):
            message = "`split_dataset_ratio` takes at least one row, which leaves none to train on"
            yield DraftFinding(message, "split_dataset_ratio", effect="raises")

    @property
    def most_tries(self) -> int | None:
        return None if self.options.get("eager") or self.options.get("task") in ("grpo", "gkd") else 10

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        here = self.options.get("folder", "")
        return (here, self.settings.media_root) if self.settings.media_root else (here,)

    def pixel_limit(self, setting: str) -> int:
        if self._fetches:
            return self._fetcher.pixel_limit(self.family, setting)
        own = self.processor.limit(setting)
        return min(filter(None, (own, self._max_pixels)), default=0) if setting == "max_pixels" else own

    def _is_variable(self, name: str) -> bool:
        """Whether the setting came from the environment, and not from vllint's flag."""
        return self.options.get(f"${name}") == self._variables.get(name)

    @cached_property
    def _max_pixels(self) -> int | None:
        """Its own option, which holds for every family. Where MAX_PIXELS does nothing, vllint's flag stands for it."""
        flag = None if self._fetches or self._is_variable("MAX_PIXELS") else self.settings.max_pixels
        return flag or self.options.get("max_pixels")

    def item_options(self, sample: ChatSample, row: Row, ref: MediaRef) -> Options:
        given = row.get("chat_template_kwargs")
        return options_in(given) if isinstance(given, dict) else ()

    def as_loaded(self, kind: Kind, info: MediaInfo) -> MediaInfo:
        info = super().as_loaded(kind, info)
        if info.fps and info.stated_fps and self._template and self._template.kind.loader == "pyav":
            frames = min(info.stated_frames, info.frames)
            return info._replace(frames=frames, fps=info.stated_fps, seconds=info.stated_frames / info.stated_fps)
        return info

    def load_failure(self, kind: Kind, info: MediaInfo) -> Failure | None:
        is_read_through = info.flaw == "seeking" and self._template and self._template.kind.loader == "pyav"
        return None if is_read_through else super().load_failure(kind, info)

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        most = self._max_pixels if self._fetches else dict(options).get("max_pixels") or self._max_pixels
        if kind == "image" and most and most < info.width * info.height:
            ratio = info.width / info.height
            height = math.sqrt(most / ratio)
            info = info._replace(width=int(height * ratio), height=int(height))
            if not info.width or not info.height:
                return Failure("geometry", "would be resized to nothing", "Raise max_pixels.")
        if self._fetches:
            fetcher = self._fetcher
            return fetcher.fetch(self.family, kind, info, (*options, ("sample_fps", fetcher.fps)), resize=False)
        if kind == "video" and self._template and self._template.kind.video is None and not self.leaves_out_untaken:
            return Failure(
                "library", f"is a video, and the template {self._chosen} takes none", "Give frames as images."
            )
        if kind == "video" and info.fps is None and self.family.name == "minicpm-v-4.6":
            return Failure("skipped", "a list of frames is not modelled under ms-swift for this model")
        if kind == "video" and not info.frames:
            return Failure("library", "has a header that states no frame count", "Encode it again, as a plain mp4.")
        return Prepared(info.width, info.height) if kind == "image" else None

    def set_up_processor(self) -> Family:
        image, video = arguments_for(self.family.name, self.options)
        family = self.family.published(image, video)
        return (family.called_directly() if self.family.depends_on_other_images else family).with_quirks(self.quirks)

    def is_comparable(self, kind: Kind, options: Options) -> bool:
        is_as_usual = not self.family.depends_on_other_images and not any(arguments_for(self.family.name, self.options))
        return kind in self.family.grid_kinds or (kind == "image" and is_as_usual)

    @cached_property
    def _fetcher(self) -> Fetcher:
        unit, usual, given = (2 * self.family.patch("image")) ** 2, Fetcher(), self._variables

        def tokens(name: str, default: int) -> int:
            return int(given[name] // unit if name in given else given.get(TOKEN_LIMITS[name], default))

        return Fetcher(
            tokens("MIN_PIXELS", usual.image_min),
            tokens("MAX_PIXELS", usual.image_max),
            tokens("VIDEO_MIN_PIXELS", usual.video_min),
            tokens("VIDEO_MAX_PIXELS", usual.video_max),
            given.get("FPS", usual.fps),
            given.get("FPS_MIN_FRAMES", usual.min_frames),
            given.get("FPS_MAX_FRAMES", usual.max_frames),
            given.get("MODEL_SEQ_LEN", usual.sequence),
        )

    @cached_property
    def _variables(self) -> dict[str, Any]:
        """vllint's flags stand for its environment variables, and override a config's."""
        given = {name: value for name, value in self.options.items() if TOKEN_LIMITS.get(name) not in self.options}
        flags = {name: getattr(self.settings, setting) for setting, name in self.setting_names.items()}
        return given | {name: value for name, value in flags.items() if value}

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        template = self._template
        return role != "system" or not template or template.kind.fuses_system or "{{SYSTEM}}" in template.system_prefix

    def read(self, sample: ChatSample) -> Reading:
        reading = Reading(sample)
        self._grounding.attach(reading)
        self._checks.run(reading)
        if reading.stop:
            return reading
        _read_image_tags(reading)
        if reading.sample.refs and self.options.get("template") in self._text_templates:
            message = f"the template {self.options['template']} takes no media, so the row is trained on without"
            reading.report("invalid-config", "corrupts", message, reading.sample.refs[0].at, "Leave `template` out.")
        if reading.sample.spare or len(reading.sample.refs) < len(reading.sample.slots):
            _mend_markers(reading)
        self._check_template(reading)
        _join_turns(reading)
        self._read_for_task(reading)
        if self.uses_audio_in_video:
            add_sound_tracks(reading)
        return reading

    def pads_sounds(self, row_sounds: list[Sound]) -> list[bool]:
        """It cuts each to whole frames first."""
        return [False] * len(row_sounds)

    def arrange(self, reading: Reading, layouts: list[Layout]) -> list[Layout]:
        kind = self._template.kind if self._template else None
        if kind and kind.numbers_sounds:
            span = self.family.span("audio")
            return [Layout(None, (1,), f"Audio {number}: {span}") for number in range(1, len(layouts) + 1)]
        if kind and kind.stacks_sounds:
            sounds = [
                (slot, one)
                for (_, slot), one in zip(reading.sample.slots, layouts, strict=True)
                if slot.kind == "audio"
            ]
            if odd := next((slot for slot, one in sounds if one.frames != sounds[0][1].frames), None):
                message = "ms-swift stacks a row's sounds, and this one is of another length than the first"
                reading.report("trainer-crash", "raises", message, odd.at, "Keep to one sound a row.")
        return super().arrange(reading, layouts)

    @cached_property
    def spans(self) -> dict[Kind, str]:
        is_numbered = self._template is not None and self._template.kind.numbers_sounds
        return {kind: self.family.marker(kind) if is_numbered else self.family.written(kind) for kind in KINDS}

    @cached_property
    def _text_templates(self) -> list[str]:
        return list(registry()["text_templates"]) if "template" in self.options else []

    def _read_for_task(self, reading: Reading) -> None:
        sample, options, task = reading.sample, self.options, self.options.get("task")
        is_unnamed_rl = task is None and sample.roles[-1] == "user" and sample.row.get("solution") is not None
        if task == "grpo" and sample.roles[-1] == "assistant":
            reading.rewrite(sample.turns[:-1])
        if task in ("grpo", "seq_cls") or options.get("on_policy") or is_unnamed_rl:
            reading.sample = reading.sample.with_turns(reading.sample.turns, reading.sample.spare, sample.tools)
            reading.sample.prompt_only = reading.sample.roles[-1] != "assistant"
        if options.get("plain") and len(kept := reading.sample.turns[-2:]) < len(reading.sample.turns):
            has_media = any(index < len(sample.turns) - 2 for index, _ in sample.slots)
            message = "without a chat template, ms-swift keeps only a row's last question and answer"
            reading.report("unread-data", "corrupts" if has_media else "trains", message, sample.turns[0].at)
            reading.rewrite(kept)
            reading.sample = reading.sample.with_turns(reading.sample.turns, [], None)
        if "hermes" in options.get("loss_scale", "") and any(
            "<tool_call>" in text.outline for text in reading.sample.texts
        ):
            reading.unmodelled = "the loss scale hermes splits this row's answer before it is tokenized"

    def _check_template(self, reading: Reading) -> None:
        sample, template = reading.sample, self._template
        has_calls = any(turn.role == "tool" or turn.extras or turn.stored_role in _CALLS for turn in sample.turns)
        if template and template.agent_template != "hermes" and (sample.tools or has_calls):
            reading.unmodelled = f"the text of tools under the template {self._chosen} is not modelled"
        if template and template.kind.fails_on_video and (videos := media_of(sample)["video"]):
            message = f"under the template {self._chosen}, ms-swift's collator raises on any batch with a video"
            reading.report("trainer-crash", "corrupts", message, videos[0].at, "Give frames as images.")
        if self.family.name not in QWEN_VL and sample.row.get("chat_template_kwargs"):
            reading.checks += (_note_thinking,)

    @cached_property
    def _writer(self) -> Writer | None:
        tokenizer = self.model.tokenizer
        opens = self._template and self._template.auto_add_bos and tokenizer
        opening = tokenizer.decode(tokenizer.encode("")) if tokenizer and opens else ""
        return self._template and Writer(self._template, self.options, self.spans, opening)

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if self._writer is None:
            return super().pieces(sample, labelled)
        if self.options.get("plain"):
            text = "".join(chat.content(turn, self.spans) for turn in sample.turns)
            return [(text + (chat.END if self.family.writes_chatml else "."), ANSWER | TRAINED)]
        return self._writer.pieces(sample)

    def model_limit(self) -> int | None:
        config = self.model.configs.model
        parts = (part for part in (config, config.get("text_config")) if isinstance(part, dict))
        stated = (part.get("max_position_embeddings") for part in parts)
        return next((limit for limit in stated if type(limit) is int and limit > 0), None)

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Failure:
        side = self.options.get("truncation_strategy", "delete")
        if side == "delete":
            return Failure("raises", "raises") if self.options.get("strict") else Failure("drops", _SWAPS)
        if sample.refs and self._template and self._template.kind.fails_to_cut:
            return Failure("raises", "raises IndexError as it cuts the row")
        # What is spared stays even past the limit. Most templates spare the pads, and take delimiters for text.
        spared = _SPARED[self._template.kind.spares if self._template else "pads"]
        parts, kept = spared.split(tokens), bytearray()
        room = limit - sum(map(len, parts[1::2]))
        for index, stretch in enumerate(parts if side == "right" else [part[::-1] for part in parts[::-1]]):
            kept += stretch if index % 2 else stretch[: max(room, 0)]
            room -= 0 if index % 2 else len(stretch)
        if side == "left":
            kept.reverse()
        kept[0] &= ~TRAINED
        return bytes(kept)


def _note_thinking(row: Row, reading: Reading) -> None:
    if isinstance(given := row["chat_template_kwargs"], dict) and any(
        "thinking" in str(key) and given[key] is not None for key in given
    ):
        reading.unmodelled = "a row's own settings for thinking are not modelled"


def _read_image_tags(reading: Reading) -> None:
    """In a row that lists no images, <img>path</img> is one."""
    if not any("<img>" in one.text for one in reading.sample.texts):
        return
    if (refs := media_of(reading.sample))["image"]:
        return

    def split(part: Text | Slot) -> Iterator[Text | Slot]:
        if isinstance(part, Slot):
            yield part
            return
        for index, text in enumerate(_IMAGE_TAG.split(part.text)):
            if index % 2:
                refs["image"].append(MediaRef("image", text, part.at))
            yield Slot("image", part.at, 0) if index % 2 else Text(text, part.at)

    turns = [turn.with_parts([new for part in turn.parts for new in split(part)]) for turn in reading.sample.turns]
    reading.rewrite(turns, refs)


def _mend_markers(reading: Reading) -> None:
    for kind in sorted(KINDS, key=lambda kind: kind == "video"):  # the order decides where added markers stand
        sample, marker = reading.sample, MARKERS[kind]
        if missing := [ref for ref in sample.spare if ref.kind == kind]:
            first = next((turn for turn in sample.turns if turn.role != "system"), sample.turns[0])
            added = [Slot(kind, first.at, None) for _ in missing]
            reading.rewrite([one.with_parts([*added, *one.parts]) if one is first else one for one in sample.turns])
            message = f"the row lacks {counted(len(missing), f'{marker} marker')}, which ms-swift puts at its start"
            reading.report("marker-count", "trains", message, missing[0].at)
        elif surplus := [slot for _, slot in sample.slots if slot.kind == kind and slot.ref is None]:
            message = (
                f"the row has {counted(len(surplus), f'{marker} marker')} too many, which ms-swift trains on as text"
            )
            reading.report("marker-count", "trains", message, surplus[0].at)
    reading.keep_as_text(lambda _, slot: slot.ref is None, "")


def _join_turns(reading: Reading) -> None:
    """Neighbours of one role become one turn, and tool calls and responses take their tags."""
    turns: list[Turn] = []
    for role, group in groupby(reading.sample.turns, lambda turn: turn.role):
        same = list(group)
        turn, previous = same[0], turns[-1].role if turns else None
        if role not in _MAY_FOLLOW.get(previous, ()) or (role == "system" and len(same) > 1):
            message = f"ms-swift can't place this {quoted(same[-1].stored_role, 40)} turn"
            reading.report("turn-order", "raises", message, same[-1].at)
            return
        if role == "assistant" and previous in (None, "system"):
            turns.append(Turn("user", [], turn.at, None, "user"))
        if len(same) > 1 or role == "tool" or turn.extras or turn.stored_role in _CALLS:
            turn = replace(turn, parts=[], extras=None)
            for before, one in zip([None, *same], same, strict=False):
                try:
                    turn.parts += _tagged(one, before)
                except (ValueError, RecursionError):
                    reading.report("trainer-crash", "raises", chat.BAD_CALL, one.at)
                    return
            if role == "user" and len(same) > 1:
                message = "two user turns follow each other, and ms-swift joins them with nothing between"
                reading.report("turn-order", "trains", message, same[1].at)
        turns.append(turn)
    reading.rewrite(turns)


def _tagged(turn: Turn, previous: Turn | None) -> list[Text | Slot]:
    if turn.role == "tool":
        opening = "\n<tool_response>\n" if previous else "<tool_response>\n"
        return [Text(opening, turn.at), *turn.parts, Text("\n</tool_response>", turn.at)]
    if turn.stored_role in _CALLS:
        between = "\n" if previous and previous.stored_role in _CALLS else ""
        return [Text(between + chat.calls_text(json.loads(plain_text(turn)), parses=True), turn.at)]
    calls = (turn.extras or {}).get("tool_calls")
    return [*turn.parts, Text(chat.calls_text(calls, parses=True), turn.at)] if calls else turn.parts


TRAINER = Swift
