"""Trainer `llamafactory`: its Qwen templates and their multimodal plugins."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from vllint.dialects.hollow import KeyUse
from vllint.dialects.sample import ChatSample, KeyPath, Sample, Text
from vllint.dialects.turns import plain_turn
from vllint.dialects.view import View
from vllint.families.base import Family, Layout, Prepared
from vllint.findings import DraftFinding, Effect, Failure
from vllint.modalities import KINDS
from vllint.modalities.base import Kind, MediaInfo
from vllint.quirks import Quirk
from vllint.settings import Settings
from vllint.sources.base import Source, first_rows
from vllint.trainers import prompt as chat
from vllint.trainers.base import LoadedFile, Options, Trainer, with_decoded_columns
from vllint.trainers.llamafactory import together
from vllint.trainers.llamafactory.columns import Columns
from vllint.trainers.llamafactory.config import SETTING_NAMES, TEMPLATES, read_config, registered_templates
from vllint.trainers.llamafactory.options import PIXEL_LIMITS
from vllint.trainers.llamafactory.turns import THOUGHT, Turns
from vllint.trainers.prompt import APART, Piece
from vllint.trainers.reading import Reading, is_preference
from vllint.trainers.sequence import ANSWER, HEADER, TRAINED, stretches

_SYSTEMS = dict(zip(TEMPLATES, ("You are a helpful assistant.", "", ""), strict=True))
_EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
_NO_THINKING = "detailed thinking off"


class LlamaFactory(Trainer):
    name = adapter = "llamafactory"
    title = "LLaMA-Factory 0.9.5"
    compared = ("5.6.0",)
    default_max_length = 2048
    loads_with_datasets = True
    datasets_version = "4.0"
    opens_with_pillow = lists_unsorted = True
    setting_names = SETTING_NAMES
    read_config = staticmethod(read_config)

    def ignored_settings(self) -> Iterator[DraftFinding]:
        own = self.family.published()
        if (self.settings.max_pixels or 0) > (most := own.limit("max_pixels")) > 0:
            message = f"image_max_pixels does nothing above the processor's own limit, {most}"
            yield DraftFinding(message, "image_max_pixels")
        if "enable_thinking" in self.options and self.options.get("template") != "qwen3_vl":
            yield DraftFinding("enable_thinking does nothing unless the template is qwen3_vl", "enable_thinking")

    def notices(self) -> list[str]:
        if self._is_other_generation:
            return [f"template {self.options['template']} was never compared for {self.family.name}; counts may differ"]
        return super().notices()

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
        pads, found = registered_templates().get(name, {}), {}
        label = f"the template {name}" if name else "with no `template`, LLaMA-Factory"
        for kind in (*KINDS, "audio"):
            if kind not in pads:
                found[kind] = f"{label} takes no {kind}"
            elif self.is_compared and kind in KINDS and pads[kind] != self.family.pad(kind):
                found[kind] = f"{label} writes {pads[kind]} for each {kind}, which {self.family.name} does not know"
        if self._is_other_generation and "video" not in found:
            found["video"] = f"{label} writes a video in another way than {self.family.name} takes it"
        return found

    @property
    def _is_other_generation(self) -> bool:
        name = self.options.get("template")
        return self.is_compared and name in TEMPLATES and str(name).startswith("qwen3") != self.family.runs_per_frame

    @cached_property
    def _model_thinks(self) -> bool | None:
        """By its own chat template. A preset has none."""
        if self.model.template is None or not self.family.runs_per_frame:
            return None
        return "<think>" in self.model.template.render([plain_turn("user", "Hi", ())], None, True)

    @cached_property
    def may_mistake_template(self) -> bool:
        name, thinks = self.options.get("template"), self._model_thinks
        is_other_mode = name in TEMPLATES[1:] and thinks is not None and thinks != (name == "qwen3_vl")
        return self.options.get("stage") != "pt" and (self._is_other_generation or is_other_mode)

    def template_fault(self, sample: ChatSample) -> DraftFinding | None:
        name = self.options["template"]
        own = TEMPLATES[0 if not self.family.runs_per_frame else 1 if self._model_thinks else 2]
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
        return self._columns.uses if self._columns else {"audios": "media"}

    def sample_of(self, row: Any) -> Sample:
        return super().sample_of(row) if self._columns is None else self._columns.sample_of(row)

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        return self._columns.check_file(columns) if self._columns else iter(())

    def check_size(self, rows: int, dropped: int) -> Iterator[DraftFinding]:
        size = self.options.get("val_size") or 0
        if rows and (math.ceil(size * rows) if size < 1 or (type(size) is float and size == 1) else int(size)) >= rows:
            message = f"`val_size` is {size}, which leaves none of the {rows:,} rows to train on"
            yield DraftFinding(message, "val_size", effect="raises")

    def note_taker(self) -> Callable[[ChatSample], Any] | None:
        return together.note_taker() if "tokenized_path" not in self.options else None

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
        return self.family.with_quirks(self.quirks - {Quirk.WRAPPED_VIDEO})  # it writes a video's text itself

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        if kind != "image" and (kind != "video" or kind not in self.family.grid_kinds):
            return None
        prefix = "video_" if kind == "video" else ""
        least, most = self.pixel_limit(prefix + "min_pixels"), self.pixel_limit(prefix + "max_pixels")
        size = _resized(info.width, info.height, least, most)
        if size is None:
            return Failure("geometry", "would be resized to nothing", "Raise the pixel limit.")
        seconds = self._sampled(info) if kind == "video" else ()
        return seconds if isinstance(seconds, Failure) else Prepared(*size, seconds)

    def _sampled(self, info: MediaInfo) -> tuple[float, ...] | Failure:
        """It goes by the header. Where that states no frame count, it takes the first frames, unsampled."""
        fps, most = self.settings.fps or 2.0, self.settings.max_frames or 128
        if info.fps is None:
            return _even([index / fps for index in range(info.frames)])
        total, length, rate = info.stated_frames, info.stated_seconds, info.stated_fps
        if not rate or (total and length is None):
            return Failure("library", "has a header that states no rate or no length", "Encode it again, as mp4.")
        if not total:
            if length is not None and info.frames < most - 1:
                reason = f"states a length but no frame count, so {most} frames are counted and {info.frames} decoded"
                return Failure("library", reason, "Encode it again, as a plain mp4.")
            kept = min(info.frames, most)
            return tuple(index / rate * fps / fps for index in range(min(kept + kept % 2, most)))
        wanted = min(total, most, max(1, math.floor((length or 0) * fps)))
        indices = [int(index * ((total - 1) / (wanted - 1))) for index in range(wanted - 1)]
        indices.append((total - 1) * (wanted > 1))
        decoded = sum(index < info.frames for index in indices)
        if decoded + decoded % 2 != wanted + wanted % 2:
            reason = f"has {info.frames} frames where its header states {total}, so placeholders and features differ"
            return Failure("library", reason, "Encode it again; a clip cut with `-c copy` keeps hidden frames.")
        return _even([index / rate * fps / fps for index in indices])

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        return role != "system"

    def read(self, sample: ChatSample) -> Reading:
        return self._turns.read(sample)

    def arrange(self, reading: Reading, layouts: list[Layout]) -> list[Layout]:
        """For Qwen3, each video gets the first one's T, and the timestamps of the video numbered like its turn."""
        sample = reading.sample
        if not self.family.runs_per_frame:
            return layouts
        videos = [place for place, (_, slot) in enumerate(sample.slots) if slot.kind == "video"]
        if not videos:
            return layouts
        written, frames = list(layouts), len(layouts[videos[0]].runs)
        worst: tuple[str, Effect, str, KeyPath] | None = None
        way_round = "Keep to one video a row, in the first turn."
        for place in videos:
            index, slot = sample.slots[place]
            number = index - (sample.turns[0].role == "system")
            if number >= len(videos) or len(layouts[videos[number]].runs) < frames:
                message = (
                    "LLaMA-Factory's Qwen3 plugin looks a video's timestamps up by its turn, and raises IndexError"
                )
                reading.report("trainer-crash", "raises", message, slot.at, way_round)
                return layouts
            own = layouts[place]
            text = "<".join(re.split(r"<(?=[\d.]+ seconds>)", layouts[videos[number]].text)[: frames + 1])
            written[place] = own._replace(runs=own.runs[:1] * frames, text=text)
            if len(own.runs) != frames:
                message = (
                    f"LLaMA-Factory's Qwen3 plugin gives this video the first one's length: {written[place].tokens:,} "
                    f"placeholders for {own.tokens:,} features, so the forward pass raises"
                )
                worst = "trainer-crash", "corrupts", message, slot.at
            elif text != own.text and worst is None:
                message = "LLaMA-Factory's Qwen3 plugin gives this video the timestamps of another"
                worst = "misplaced-marker", "trains", message, slot.at
        if worst:
            reading.report(*worst, way_round)
        return written

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if self.options.get("stage") == "pt":
            return [(chat.content(sample.turns[0], self.spans) + self._end_token, ANSWER | TRAINED)]
        if not self.family.writes_chatml:
            return super().pieces(sample, labelled)
        options, spans, turns, system = self.options, self.spans, sample.turns, ""
        if turns[0].role == "system":
            system, turns = chat.content(turns[0], spans), turns[1:]
        if options.get("formatting") == "openai":
            system = _openai_system(system, sample)
        system = system or options.get("default_system", self._default_system)
        if sample.tools:
            system += "\n\n" + chat.tools_text(sample.tools)
        # For DPO and KTO, all but the last answer is one prompt.
        if self._columns:
            one_pair = options["stage"] in ("dpo", "rm", "kto")
        else:
            one_pair = isinstance(sample.row.get("kto_tag"), bool) or is_preference(sample)
        last_only, reasons = one_pair or options.get("mask_history", False), options.get("template") == "qwen3_vl"
        prompt = TRAINED if options.get("train_on_prompt") and not one_pair else 0
        earlier = APART | (0 if one_pair else ANSWER) | (0 if last_only else TRAINED)
        pieces = [(chat.block("system", system), prompt)] if system else []
        for turn in turns:
            text = chat.content(turn, spans)
            if turn.role != "assistant":
                text = chat.responses_text([text]) if turn.role == "tool" else text
                pieces += (f"{chat.USER}{text}{chat.CLOSE}", prompt | APART), (chat.ASSISTANT, prompt | HEADER)
                continue
            is_last = turn is turns[-1]
            flags = APART | ANSWER | TRAINED if is_last else earlier
            if reasons:
                thinks = options.get("enable_thinking", True)
                is_forgotten = last_only and not is_last and not options.get("preserve_thinking")
                if is_forgotten or not thinks:
                    text = THOUGHT.sub("", text).lstrip("\n")
                if not is_forgotten and ("<" not in text or ("<think>" not in text and "</think>" not in text)):
                    pieces.append((_EMPTY_THOUGHT, flags if thinks else prompt | APART))
            pieces.append((text + chat.CLOSE, flags))
        return pieces

    @property
    def _default_system(self) -> str:
        return _SYSTEMS.get(self.options.get("template", ""), self.family.default_system)

    @property
    def _end_token(self) -> str:
        """It stands for any model's, as one token."""
        return chat.END if self.family.writes_chatml else "."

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
        return b"".join(kept[::order])


def _resized(width: int, height: int, least: int, most: int) -> tuple[int, int] | None:
    for bound, is_past in ((most, int.__gt__), (least, int.__lt__)):
        if is_past(width * height, bound):
            scale = math.sqrt(bound / (width * height))
            width, height = int(width * scale), int(height * scale)
            if not width or not height:
                return None
    width, height = max(width, 28), max(height, 28)
    if width / height > 200:
        return height * 180, height
    return (width, width * 180) if height / width > 200 else (width, height)


def _even(seconds: list[float]) -> tuple[float, ...]:
    return tuple(seconds + seconds[-1:] * (len(seconds) % 2))


def _openai_system(system: str, sample: ChatSample) -> str:
    if sample.tools:
        return system and system + "\n"
    texts = [part.text for part in sample.turns[0].parts if isinstance(part, Text)] if system else []
    if any(_NO_THINKING in text or "detailed thinking on" in text for text in texts):
        return system
    return f"{system}\n{_NO_THINKING}" if system else _NO_THINKING


TRAINER = LlamaFactory
