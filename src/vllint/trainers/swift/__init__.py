"""Trainer `swift`: ms-swift's templates for the Qwen families, in training mode."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from vllint.dialects.media_refs import listed_media
from vllint.dialects.sample import ChatSample, MediaRef, Row, Slot, Text, Turn
from vllint.families.base import Family, Prepared
from vllint.findings import DraftFinding, Failure
from vllint.modalities import KINDS, MARKERS
from vllint.modalities.base import Kind, MediaInfo
from vllint.trainers import prompt as chat
from vllint.trainers.base import Options, Trainer
from vllint.trainers.prompt import APART, Piece
from vllint.trainers.qwen_vl_utils import Fetcher, options_in
from vllint.trainers.reading import Reading, is_inline, is_preference, media_of, plain_text
from vllint.trainers.sequence import ANSWER, HEADER, PAD, TRAINED, count, stretches
from vllint.trainers.swift.config import SETTING_NAMES, TOKEN_LIMITS, read_config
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
_SWAPS = "trains on a random other row in its place"


class Swift(Trainer):
    name = adapter = "swift"
    title = "ms-swift 4.6.0"
    compared = ("5.19.0",)
    loads_with_datasets = True
    datasets_version = "4.8"
    keeps_blank_cells = True
    opens_with_pillow = True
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

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        return ("", self.settings.media_root) if self.settings.media_root else ("",)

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

    @property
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
        for _, slot in sample.slots if sample.dialect != "caption" else ():
            if is_inline(slot) and listed_media(sample.row, slot.kind):
                message = f"ms-swift refuses a row that names its {slot.kind}s both in parts and in a column"
                return reading.report("trainer-crash", "raises", message, slot.at, "Keep one of the two.")
        _read_image_tags(reading)
        if reading.sample.spare or len(reading.sample.refs) < len(reading.sample.slots):
            _mend_markers(reading)
        _join_turns(reading)
        return reading

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if not self.family.writes_chatml:
            return super().pieces(sample, labelled)
        spans, turns = self.spans, sample.turns
        system = self.options.get("system", self.family.default_system)
        if turns[0].role == "system":
            system, turns = chat.content(turns[0], spans), turns[1:]
        if sample.tools:
            system += "\n\n" + chat.tools_text(sample.tools)
        strategy = self.options.get("loss_scale") or ("last_round" if is_preference(sample) else "default")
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
