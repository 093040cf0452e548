"""Trainer `llamafactory`: its templates and their multimodal plugins."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from vllint.core.findings import DraftFinding, Failure
from vllint.core.findings import Effect as Effect
from vllint.core.settings import Settings
from vllint.data.containers.base import Source, first_rows
from vllint.data.dialects.sample import ChatSample, Sample
from vllint.data.dialects.sample import KeyPath as KeyPath
from vllint.data.dialects.sample import Text as Text
from vllint.data.dialects.skeleton import KeyUse
from vllint.data.dialects.turns import plain_turn
from vllint.data.dialects.view import View
from vllint.measure.trainer import pieces as chat
from vllint.measure.trainer.audio import by_torchaudio
from vllint.measure.trainer.base import LoadedFile, Options, Trainer, with_decoded_columns
from vllint.measure.trainer.conversation import Reading, is_preference, media_of
from vllint.measure.trainer.pieces import APART as APART
from vllint.measure.trainer.pieces import Piece
from vllint.measure.trainer.token_flags import ANSWER, TRAINED, stretches
from vllint.measure.trainer.token_flags import HEADER as HEADER
from vllint.media.kinds import KINDS, MARKERS
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.models.families.base import Family, Layout, Prepared
from vllint.models.transformers_versions import Quirk
from vllint.trainers.llamafactory import markers, media, together
from vllint.trainers.llamafactory.columns import Columns
from vllint.trainers.llamafactory.config import SETTING_NAMES, read_config
from vllint.trainers.llamafactory.no_entry import without_assumed_slots
from vllint.trainers.llamafactory.options import PIXEL_LIMITS
from vllint.trainers.llamafactory.pieces import pieces_of
from vllint.trainers.llamafactory.templates import (
    COMPARED,
    PLUGINS,
    QWEN_VL,
    TILES,
    Plugin,
    Template,
    registry,
    template_for,
    usual_template,
)
from vllint.trainers.llamafactory.turns import Turns


class LlamaFactory(Trainer):
    name = "llamafactory"
    adapter = "vllint.trainers.llamafactory.adapter"
    title = "LLaMA-Factory 0.9.5"
    compared = ("5.6.0",)
    default_max_length = 2048
    loads_with_datasets = True
    datasets_version = "4.0"
    opens_with_pillow = lists_unsorted = True
    opens_sequence = False
    unfollowed_kinds = ()
    sound_loader = staticmethod(by_torchaudio)
    setting_names = SETTING_NAMES
    read_config = staticmethod(read_config)

    def ignored_settings(self) -> Iterator[DraftFinding]:
        own = self.family.published()
        if (self.settings.max_pixels or 0) > (most := own.limit("max_pixels")) > 0:
            message = f"image_max_pixels does nothing above the processor's own limit, {most}"
            yield DraftFinding(message, "image_max_pixels")
        if "enable_thinking" in self.options and self._template and not self._template.reasons:
            message = f"enable_thinking does nothing under the template {self._name}, which is not for reasoning"
            yield DraftFinding(message, "enable_thinking")
        if self.settings.num_frames:
            yield DraftFinding(
                "--num-frames does nothing under LLaMA-Factory: give --fps and --max-frames", "--num-frames"
            )

    def refusals(self) -> Iterator[DraftFinding]:
        if self.options.get("image_do_pan_and_scan") and self._plugin.passes_pan_and_scan:
            message = f"under `image_do_pan_and_scan`, {self.title} raises on the first batch for {self.family.name}"
            yield DraftFinding(message, "image_do_pan_and_scan", remedy="Leave it out.", effect="raises")
        if self.options.get("neat_packing") and self.family.uses_audio_in_video:
            message = f"under `neat_packing`, {self.title} raises for {self.family.name} on a pack of several rows"
            yield DraftFinding(message, "neat_packing", remedy="Leave it out.", effect="raises")
        for kind, marker in self._changed_markers.items():
            if not marker:
                message = f"{markers.VARIABLES[kind]} is empty, so {self.title} finds it in every text, and raises"
                remedy = "Unset it, or set it to text that no row holds."
                yield DraftFinding(message, markers.VARIABLES[kind], remedy=remedy, effect="raises")

    def notices(self) -> list[str]:
        found = super().notices()
        if self._is_other_generation:
            template = self.options["template"]
            found = [f"template {template} was never compared for {self.family.name}; counts may differ"]
        if "tokenized_path" in self.options:
            found.append(
                "`tokenized_path` holds a cache, which is all that training reads, so the source datasets were not "
                "read; name their files as PATHs to check them"
            )
        for kind in self._changed_markers:
            found.append(f"{markers.VARIABLES[kind]} is set in the environment, and takes the place of {MARKERS[kind]}")
        return found

    @cached_property
    def _changed_markers(self) -> dict[Kind, str]:
        """The rows of a cache are past their markers."""
        return {} if "tokenized_path" in self.options else markers.changed_in(self.options)

    @cached_property
    def _row_markers(self) -> dict[Kind, str]:
        return {kind: self._changed_markers.get(kind) or usual for kind, usual in MARKERS.items()}

    @cached_property
    def is_compared(self) -> bool:
        names = COMPARED.get(self.family.name, ())
        return bool(names) if self.options.get("stage") == "pt" else self.options.get("template", self._name) in names

    def unmodelled(self) -> list[str]:
        found = []
        name, known = self.options.get("template"), COMPARED.get(self.family.name)
        if name is not None and known and not (self.is_compared and name):
            found.append(f"the template {name or 'that is made without one'} is not one of {', '.join(sorted(known))}")
        for kind, marker in self._changed_markers.items():
            others = [other for its_kind, other in self._row_markers.items() if its_kind != kind]
            if marker and any(marker in other or other in marker for other in others):
                found.append(f"{markers.VARIABLES[kind]} is not modelled: it overlaps another kind's marker")
            elif marker and any(marker in span for span in self.spans.values()):
                found.append(f"{markers.VARIABLES[kind]} is not modelled: it is part of what a marker is replaced with")
        return found

    def assumed_options(self) -> dict[str, Any]:
        return {"template": self._name} if self._name else {}

    @cached_property
    def _name(self) -> str | None:
        """Of the template that is followed: the config's, unless that is not for this model."""
        name = self.options.get("template", "")
        fits = name in COMPARED.get(self.family.name, ()) or self.family.name in self._plugin_of(name).families
        return name if fits else usual_template(self.model)

    @cached_property
    def _template(self) -> Template | None:
        return template_for(self._name, self.model) if self._name else None

    @cached_property
    def _plugin(self) -> Plugin:
        return self._plugin_of(self._name)

    @staticmethod
    def _plugin_of(name: str | None) -> Plugin:
        return PLUGINS[registry()["formats"][name]["plugin"]] if name in registry()["formats"] else Plugin(())

    @cached_property
    def _columns(self) -> Columns | None:
        """None for a file that no entry describes. It is then read as the entry that fits it best would have it."""
        return Columns(self.options) if "entry" in self.options else None

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self.options, self._columns, self._unplaced)

    @cached_property
    def _unplaced(self) -> dict[str, str]:
        """The kinds of media that the template can't place for this model, each with why."""
        if (name := self.options.get("template")) is None:
            return {}
        pads, plugin, found = registry()["templates"].get(name, {}), self._plugin_of(name), {}
        label = f"the template {name}" if name else "with no `template`, LLaMA-Factory"
        is_foreign = self.family.measures("image") and self.family.name not in plugin.families
        for kind in KINDS:
            if kind not in pads:
                found[kind] = f"{label} takes no {kind}"
            elif is_foreign and (pad := plugin.pad or pads[kind]) != self.family.pad(kind):
                found[kind] = f"{label} writes {pad} for each {kind}, which {self.family.name} does not know"
        if self._is_other_generation and "video" not in found:
            found["video"] = f"{label} writes a video in another way than {self.family.name} takes it"
        return found

    @property
    def _is_other_generation(self) -> bool:
        name = self.options.get("template")
        return self.is_compared and name in QWEN_VL and self.family.name not in self._plugin_of(name).families

    @cached_property
    def _model_thinks(self) -> bool | None:
        """By its own chat template. A preset has none."""
        if self.model.template is None or self.family.name != "qwen3-vl":
            return None
        return "<think>" in self.model.template.render([plain_turn("user", "Hi", ())], None, True)

    @cached_property
    def may_mistake_template(self) -> bool:
        name, thinks = self.options.get("template"), self._model_thinks
        is_other_mode = name in QWEN_VL[1:] and thinks is not None and thinks != (name == "qwen3_vl")
        return self.options.get("stage") != "pt" and (self._is_other_generation or is_other_mode)

    def template_fault(self, sample: ChatSample) -> DraftFinding | None:
        name = self.options["template"]
        own = QWEN_VL[0 if not self.family.runs_per_frame else 1 if self._model_thinks else 2]
        if self._is_other_generation:
            message = f"the template {name} is for another generation of Qwen-VL than {self.family.name}"
        elif any(turn.role == "assistant" and "<think>" not in chat.content(turn, self.spans) for turn in sample.turns):
            message = (
                f"the template {name} trains answers with no think block, but this model's own template opens one"
                if self._model_thinks
                else f"the template {name} puts an empty think block before each answer, but this model does not think"
            )
        else:
            return None
        return DraftFinding(message, "template", remedy=f"Use `template: {own}`.")

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        """It never looks for a mapped `system` column in a row that starts with a system turn."""
        options = dict(settings.trainer_options)
        settings = settings.changed(trainer_options=(*settings.trainer_options, *markers.options_from_environment()))
        settings = with_decoded_columns(settings, sources[0]) if "entry" in options else settings
        mapped, tags = dict(options.get("mapped", ())), dict(options.get("tags", ()))
        if "system" not in mapped or "system_tag" not in tags:
            return settings
        lists = [row.get(mapped.get("messages")) for row in first_rows(sources)]
        firsts = [turns[0] if turns and isinstance(turns, list) else None for turns in lists]
        has_turns = all(isinstance(one, dict) and one.get(tags.get("role_tag")) == tags["system_tag"] for one in firsts)
        return settings.changed(trainer_options=(*settings.trainer_options, ("has_system_turns", has_turns)))

    def view(self) -> View:
        return super().view() if self._columns is None else View({})

    @property
    def own_keys(self) -> Mapping[str, KeyUse]:
        return self._columns.uses if self._columns else {}

    def sample_of(self, row: Any) -> Sample:
        sample = super().sample_of(row) if self._columns is None else self._columns.sample_of(row)
        if isinstance(sample, ChatSample) and self._columns is None:
            sample = without_assumed_slots(sample)
        if isinstance(sample, ChatSample) and self._changed_markers:
            sample = markers.split_anew(sample, self._row_markers)
        return sample

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        return self._columns.check_file(columns) if self._columns else iter(())

    def check_size(self, rows: int, dropped: int) -> Iterator[DraftFinding]:
        size = self.options.get("val_size") or 0
        if rows and (math.ceil(size * rows) if size < 1 or (type(size) is float and size == 1) else int(size)) >= rows:
            message = f"`val_size` is {size}, which leaves none of the {rows:,} rows to train on"
            yield DraftFinding(message, "val_size", effect="raises")

    def note_taker(self) -> Callable[[ChatSample], Any] | None:
        return None if "tokenized_path" in self.options else together.note_taker(has_entry=bool(self._columns))

    def check_together(self, files: list[LoadedFile]) -> Iterator[tuple[LoadedFile, DraftFinding]]:
        return together.check(files)

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        # media_dir defaults to dataset_dir, which is `data` unless a config moves it to where the dataset is.
        root = self.settings.media_root
        return tuple(dict.fromkeys((root, "") if root else (dataset_folder, "data", "")))

    def pixel_limit(self, setting: str) -> int:
        return int(getattr(self.settings, setting, None) or self.options.get(setting) or PIXEL_LIMITS[setting])

    def load_failure(self, kind: Kind, info: MediaInfo) -> Failure | None:
        return None if info.flaw == "seeking" else super().load_failure(kind, info)  # it decodes from start to end

    def shows_sideways(self, kind: Kind) -> bool:
        return True

    def set_up_processor(self) -> Family:
        family = self.family
        if not family.has_grids:
            tiles = TILES if self.options.get("crop_to_patches") else {}
            family = family.published({"do_pan_and_scan": bool(self.options.get("image_do_pan_and_scan"))} | tiles)
        return family.called_directly().with_quirks(
            self.quirks - {Quirk.WRAPPED_VIDEO}
        )  # it writes a video's text itself

    def is_comparable(self, kind: Kind, options: Options) -> bool:
        is_as_usual = self.family.called_directly() is self.family and not self.options.get("crop_to_patches")
        return kind in self.family.grid_kinds or (kind == "image" and is_as_usual)

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        plugin = self._plugin
        if kind not in ("image", "video") or not plugin.resizes or (kind == "video" and self._template is None):
            return None
        prefix = "video_" if kind == "video" else ""
        least, most = self.pixel_limit(prefix + "min_pixels"), self.pixel_limit(prefix + "max_pixels")
        if (size := media.resized(info.width, info.height, least, most, plugin)) is None:
            return Failure("geometry", "would be resized to nothing", "Raise the pixel limit.")
        if kind == "image":
            return Prepared(*size)
        if plugin.video_fault:
            return Failure("library", f"is a video, and {self.title} {plugin.video_fault}", "Give frames as images.")
        seconds = media.sampled(info, *self._sampling, plugin)
        return seconds if isinstance(seconds, Failure) else Prepared(*size, seconds)

    def frames_reached(self, info: MediaInfo) -> int:
        return media.frames_reached(info, *self._sampling)

    @property
    def _sampling(self) -> tuple[float, int]:
        """`video_fps` and `video_maxlen`."""
        return self.settings.fps or 2.0, self.settings.max_frames or 128

    def reads_marker(self, kind: Kind) -> bool:
        return True

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        return role != "system"

    def read(self, sample: ChatSample) -> Reading:
        for turn in sample.turns if self._changed_markers else ():
            chat.says(turn, *self._row_markers.values())  # a row that hides one in its wording shares no structure
        reading = self._turns.read(sample)
        if self._plugin.stand_in and not reading.stop and self.options.get("stage") != "pt":
            self._refuse_stand_in(reading)
        if self.uses_audio_in_video and not reading.stop:
            self._turns.merge_sounds(reading)
        if self._plugin.counts_paths and not reading.stop and (listed := media_of(reading.sample)["audio"]):
            message = (
                f"{self.title} counts a sound's placeholders for {self.family.name} from the length of its path, not "
                "from its samples, so the forward pass raises"
            )
            reading.report("trainer-crash", "raises", message, listed[0].at, "Train audio with another trainer.")
        template, turns = self._template, reading.sample.turns
        has_tools = reading.sample.tools or any(map(self._turns.is_call, turns))
        if has_tools and template and template.tool_format != "qwen":
            reading.unmodelled = f"the text of tools under the template {self._name} is not modelled"
        return reading

    def _refuse_stand_in(self, reading: Reading) -> None:
        word = self._plugin.stand_in
        if turn := next((one for one in reading.sample.turns if one.role != "system" and chat.says(one, word)), None):
            message = f"{self.title} turns the text {word} into an image's placeholders, so the forward pass raises"
            reading.report("trainer-crash", "raises", message, turn.at, "Reword it, as with a space after `{{`.")

    def arrange(self, reading: Reading, layouts: list[Layout]) -> list[Layout]:
        if self.family.runs_per_frame:
            return media.as_qwen3_writes(reading, layouts)
        return layouts if self._plugin.pad else super().arrange(reading, layouts)  # that one joins the frames itself

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if self.options.get("stage") == "pt":
            end = chat.END if self.family.writes_chatml else "."  # it stands for any model's, as one token
            return [(chat.content(sample.turns[0], self.spans) + end, ANSWER | TRAINED)]
        if self._template is None:
            return super().pieces(sample, labelled)
        return pieces_of(sample, self._template, self.options, self.spans, self._is_one_pair(sample))

    def _is_one_pair(self, sample: ChatSample) -> bool:
        """For DPO and KTO, all but the last answer is one prompt."""
        if self._columns:
            return self.options["stage"] in ("dpo", "rm", "kto")
        return isinstance(sample.row.get("kto_tag"), bool) or is_preference(sample)

    @cached_property
    def reserved_tokens(self) -> int:
        return int(bool(self.options.get("packing") or self.options.get("neat_packing")))

    @cached_property
    def block_length(self) -> int | None:
        is_joined = self.options.get("stage") == "pt" and self.options.get("packing", True)
        return (self.settings.max_length or self.default_max_length) - self.reserved_tokens if is_joined else None

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        """A cache is trained on as it was cut when it was made."""
        is_whole = self.block_length or "tokenized_path" in self.options
        return None if is_whole or not limit else limit - self.reserved_tokens

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes:
        """Question and answer pairs share what is left of the limit, one pair after another."""
        if self.options.get("stage") == "pt":
            return tokens[:limit]
        end = b""
        if self._template and self._template.efficient_eos and not self._is_one_pair(sample):
            tokens, end, limit = tokens[:-1], tokens[-1:], limit - 1
        sides = stretches(tokens, ANSWER)
        pairs = list(zip(sides[::2], sides[1::2], strict=False))
        order = -1 if self.options.get("mask_history") else 1
        kept = []
        for question, answer in pairs[::order]:
            if limit <= 0:
                break
            asked, answered = len(question), max(len(answer), other_answer)
            if 2 * answered >= limit:
                share = limit - asked if 2 * asked < limit else int(limit * (answered / (asked + answered)))
                answered = min(answered, share)
            kept.append(question[: max(limit - answered, 0)] + answer[:answered])
            limit -= len(kept[-1])
        return b"".join(kept[::order]) + end


TRAINER = LlamaFactory
