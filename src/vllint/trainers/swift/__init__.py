"""Trainer `swift`: ms-swift's templates for the Qwen families, in training mode."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from vllint.dialects.hollow import KeyUse
from vllint.dialects.sample import ChatSample, MediaRef, Row, Sample, Slot, Text, Turn
from vllint.dialects.view import View
from vllint.families.base import Family, Prepared
from vllint.findings import DraftFinding, Failure
from vllint.modalities import KINDS, MARKERS
from vllint.modalities.base import Kind, MediaInfo
from vllint.settings import Settings
from vllint.sources.base import Source, first_rows
from vllint.trainers import prompt as chat
from vllint.trainers.base import Options, Trainer
from vllint.trainers.prompt import APART, Piece
from vllint.trainers.qwen_vl_utils import Fetcher, options_in
from vllint.trainers.reading import Reading, media_of, plain_text
from vllint.trainers.sequence import ANSWER, HEADER, PAD, TRAINED, count, stretches
from vllint.trainers.swift.checks import Checks
from vllint.trainers.swift.columns import Columns
from vllint.trainers.swift.config import STRATEGIES, read_config
from vllint.trainers.swift.registry import registry
from vllint.trainers.swift.variables import SETTING_NAMES, TOKEN_LIMITS, with_environment
from vllint.wording import counted, quoted

_MAY_FOLLOW = {
    None: ("system", "user", "assistant", "tool"),
    "system": ("user", "assistant", "tool"),
    "user": ("assistant",),
    "assistant": ("user", "tool"),
    "tool": ("assistant",),
}
_CALLS = ("function_call", "tool_call")
_IMAGE_TAG = re.compile(r"<img>(.{1,4096}?)</img>")
_TEMPLATES = {"qwen2-vl": "qwen2_vl", "qwen2.5-vl": "qwen2_5_vl", "qwen3-vl": "qwen3_vl"}
_SWAPS = "trains on a random other row in its place"


class Swift(Trainer):
    name = adapter = "swift"
    title = "ms-swift 4.6.0"
    compared = ("5.19.0",)
    loads_with_datasets = True
    reads_forms = ("pairs",)
    datasets_version = "4.8"
    keeps_blank_cells = True
    opens_with_pillow = keeps_blank_cells = True
    setting_names = SETTING_NAMES
    read_config = staticmethod(read_config)

    @property
    def on_failure(self) -> str:
        return "stops with an error" if self.options.get("strict") else _SWAPS

    def ignored_settings(self) -> Iterator[DraftFinding]:
        least, most = (self.pixel_limit(f"video_{end}_pixels") for end in ("min", "max"))
        if most < int(least * 1.05):
            message = f"a frame limit of {most} pixels is lifted to {int(least * 1.05)}, 1.05 times the minimum"
            yield DraftFinding(message, "VIDEO_MAX_PIXELS", remedy="Lower VIDEO_MIN_PIXELS too.")

    def unmodelled(self) -> list[str]:
        own, found = _TEMPLATES.get(self.family.name), list(self.options.get("unmodelled", ()))
        for key in ("template", "model_type") if own else ():
            if (name := self.options.get(key, own)) != own:
                found.append(f"the {key} {name} is not modelled for {self.family.name}; {own} is assumed")
        return found

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        settings = settings if "task" in dict(settings.trainer_options) else with_environment(settings)
        view = View(dict(settings.columns))
        columns = (key for row in first_rows(sources) for key in view.names(row).values())
        stored = Columns(dict(settings.trainer_options)).relevant(columns)
        more = ("stored_columns", stored), ("is_csv", sources[0].form == "CSV")
        return settings.changed(trainer_options=(*settings.trainer_options, *more))

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.options)

    @cached_property
    def _checks(self) -> Checks:
        return Checks(self.options, self._columns)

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
        return self._fetcher.pixel_limit(self.family, setting)

    def item_options(self, sample: ChatSample, row: Row, ref: MediaRef) -> Options:
        given = row.get("chat_template_kwargs")
        return options_in(given) if isinstance(given, dict) else ()

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        if not self.family.writes_chatml:  # only those templates load through qwen-vl-utils
            return None
        fetcher = self._fetcher
        most = self.options.get("max_pixels")
        if kind == "image" and most and most < info.width * info.height:
            ratio = info.width / info.height
            height = math.sqrt(most / ratio)
            info = info._replace(width=int(height * ratio), height=int(height))
            if not info.width or not info.height:
                return Failure("geometry", "would be resized to nothing", "Raise max_pixels.")
        return fetcher.fetch(self.family, kind, info, (*options, ("sample_fps", fetcher.fps)), resize=False)

    def set_up_processor(self) -> Family:
        return self.family.published().with_quirks(self.quirks)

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
        return True

    def read(self, sample: ChatSample) -> Reading:
        reading = Reading(sample)
        if sample.row.get("objects"):
            reading.unmodelled = "ms-swift's grounding `objects` are not counted"
        self._checks.run(reading)
        if reading.stop:
            return reading
        _read_image_tags(reading)
        if reading.sample.refs and self.options.get("template") in self._text_templates:
            message = f"the template {self.options['template']} takes no media, so the row is trained on without"
            reading.report("invalid-config", "corrupts", message, reading.sample.refs[0].at, "Leave `template` out.")
        if reading.sample.spare or len(reading.sample.refs) < len(reading.sample.slots):
            _mend_markers(reading)
        _join_turns(reading)
        self._read_for_task(reading)
        return reading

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
        scales = options.get("loss_scale", "")
        for name, tag in ("ignore_empty_think", "<think>"), ("hermes", "<tool_call>"):
            if name in scales and any(tag in text.outline for text in reading.sample.texts):
                reading.unmodelled = f"the loss scale {name} splits this row's answer before it is tokenized"

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if not self.family.writes_chatml:
            return super().pieces(sample, labelled)
        spans, turns = self.spans, sample.turns
        if self.options.get("plain"):
            text = "".join(chat.content(turn, spans) for turn in turns)
            return [(text + chat.END, ANSWER | TRAINED)]
        system = self.options.get("system", self.family.default_system)
        if turns[0].role == "system":
            system, turns = chat.content(turns[0], spans), turns[1:]
        if sample.tools:
            system += "\n\n" + chat.tools_text(sample.tools)
        is_pair = any(sample.row.get(key) is not None for key in ("rejected_response", "rejected_messages"))
        strategy = self.options.get("loss_scale", "last_round" if is_pair else "default").partition("+")[0]
        strategy = strategy if strategy in STRATEGIES else "default"
        rest = TRAINED if strategy == "all" else 0
        pieces = [(chat.block("system", system), rest)] if system else []
        for turn in turns:
            is_answer, flags = turn.role == "assistant", rest
            if is_answer:
                loss = turn.message.get("loss") if turn.message else None
                counts = strategy != "last_round" or turn is turns[-1]
                flags = ANSWER | TRAINED if (counts if loss is None else loss) else ANSWER
            else:
                pieces.append((chat.USER, rest))
            pieces += [
                (one.outline, flags) if isinstance(one, Text) else (spans[one.kind], flags & ~TRAINED)
                for one in turn.parts
            ]
            if not is_answer:
                pieces += (chat.CLOSE, rest), (chat.ASSISTANT, HEADER | rest)
            elif turn is not turns[-1]:
                pieces.append((chat.CLOSE, flags))
            elif not chat.content(turn, dict.fromkeys(spans, "")).endswith((chat.END, "<|endoftext|>")):
                pieces.append((chat.CLOSE, flags | TRAINED))  # the row's last end token, whatever its `loss` says
        # Text is tokenized in stretches of equal loss.
        trained = 0
        for index, (text, flags) in enumerate(pieces):
            if flags & TRAINED != trained:
                pieces[index], trained = (text, flags | APART), flags & TRAINED
        return pieces

    def model_limit(self) -> int | None:
        config = self.model.configs.model
        parts = (part for part in (config, config.get("text_config")) if isinstance(part, dict))
        stated = (part.get("max_position_embeddings") for part in parts)
        return next((limit for limit in stated if type(limit) is int and limit > 0), None)

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Failure:
        side = self.options.get("truncation_strategy", "delete")
        if side == "delete":
            return Failure("raises", "raises") if self.options.get("strict") else Failure("drops", _SWAPS)
        # Every pad stays, even past the limit; its delimiters are text like any other.
        room, kept = limit - count(tokens, PAD), bytearray()
        for index, stretch in enumerate(stretches(tokens if side == "right" else tokens[::-1], PAD)):
            kept += stretch if index % 2 else stretch[: max(room, 0)]
            room -= 0 if index % 2 else len(stretch)
        if side == "left":
            kept.reverse()
        kept[0] &= ~TRAINED
        return bytes(kept)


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
    for kind in KINDS:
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
