"""Trainer `swift`: ms-swift's templates for the Qwen families, in training mode."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

from vllint.dialects.media_refs import listed_media
from vllint.dialects.sample import KINDS, ChatSample, Kind, MediaRef, Slot, Text, Turn
from vllint.dialects.turns import MARKERS
from vllint.families.base import Family, Prepared, Rejection
from vllint.media.info import MediaInfo
from vllint.models.model import Model
from vllint.trainers import pieces as chat
from vllint.trainers.base import Ignored, Options, Refusal, Trainer
from vllint.trainers.fetching import Fetcher, options_in
from vllint.trainers.pieces import ANSWER, HEADER, PAD, TRAINED, Piece
from vllint.trainers.reading import Reading, holder, is_inline, is_preference, media_of, plain_text
from vllint.wording import counted, quoted

# A limit in pixels is floored to tokens, unless the same limit is given in tokens.
TOKEN_LIMITS = {
    "MIN_PIXELS": "IMAGE_MIN_TOKEN_NUM",
    "MAX_PIXELS": "IMAGE_MAX_TOKEN_NUM",
    "VIDEO_MIN_PIXELS": "VIDEO_MIN_TOKEN_NUM",
    "VIDEO_MAX_PIXELS": "VIDEO_MAX_TOKEN_NUM",
}
_CALLS = ("function_call", "tool_call")
_IMAGE_TAG = re.compile(r"<img>(.{1,4096}?)</img>")
_SWAPS = "trains on a random other row in its place"


class Swift(Trainer):
    name = "swift"
    title = "ms-swift 4.6.0"
    compared = ("5.19.0",)
    loads_with_datasets = True
    datasets_version = "4.8"
    opens_with_pillow = True
    setting_names: ClassVar = {
        "max_length": "max_length",
        "min_pixels": "MIN_PIXELS",
        "max_pixels": "MAX_PIXELS",
        "video_max_pixels": "VIDEO_MAX_PIXELS",
        "fps": "FPS",
        "max_frames": "FPS_MAX_FRAMES",
        "media_root": "ROOT_IMAGE_DIR",
    }

    @property
    def on_failure(self) -> str:
        return "stops with an error" if self.options.get("strict") else _SWAPS

    def ignored_settings(self, model: Model) -> Iterator[Ignored]:
        least, most = (self.pixel_limit(model.family, f"video_{end}_pixels") for end in ("min", "max"))
        if most < int(least * 1.05):
            message = f"a frame limit of {most} pixels is lifted to {int(least * 1.05)}, 1.05 times the minimum"
            yield Ignored("VIDEO_MAX_PIXELS", message, "Lower VIDEO_MIN_PIXELS too.")

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        return ("", self.settings.media_root) if self.settings.media_root else ("",)

    def pixel_limit(self, family: Family, setting: str) -> int:
        return self._fetcher(family).pixel_limit(family, setting)

    def item_options(self, sample: ChatSample, ref: MediaRef) -> Options:
        given = sample.row.get("chat_template_kwargs")
        return options_in(given) if isinstance(given, dict) else ()

    def prepare(self, family: Family, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Rejection | None:
        if not family.is_qwen:  # only its Qwen templates load through qwen-vl-utils
            return None
        fetcher = self._fetcher(family)
        most = self.options.get("max_pixels")
        if kind == "image" and most and most < info.width * info.height:
            ratio = info.width / info.height
            height = math.sqrt(most / ratio)
            info = info._replace(width=int(height * ratio), height=int(height))
            if not info.width or not info.height:
                return Rejection("geometry", "would be resized to nothing", "Raise max_pixels.")
        return fetcher.fetch(family, kind, info, (*options, ("sample_fps", fetcher.fps)), resize=False)

    def processor(self, family: Family) -> Family:
        return family.published().with_quirks(self.quirks)

    def _fetcher(self, family: Family) -> Fetcher:
        unit, usual, given = (2 * family.patch("image")) ** 2, Fetcher(), self._variables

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

    def keeps_media(self, model: Model, role: str, first: bool, kind: Kind) -> bool:
        return True

    def read(self, sample: ChatSample, model: Model) -> Reading:
        reading = Reading(sample)
        if sample.row.get("objects"):
            reading.unmodelled = "ms-swift's grounding `objects` are not counted"
        for _, slot in sample.slots:
            if is_inline(slot) and sample.dialect != "caption" and listed_media(sample.row, slot.kind):
                message = f"ms-swift refuses a row that names its {slot.kind}s both in parts and in a column"
                return reading.remark("trainer-crash", "raises", message, slot.at, "Keep one of the two.")
        _read_image_tags(reading)
        _mend_markers(reading)
        _join_turns(reading)
        return reading

    def pieces(self, sample: ChatSample, model: Model) -> list[Piece]:
        if not model.family.is_qwen:
            return super().pieces(sample, model)
        family, turns = model.family, sample.turns
        system = self.options.get("system", family.default_system)
        if turns[0].role == "system":
            system, turns = chat.content(turns[0], family), turns[1:]
        if sample.tools:
            system += "\n\n" + chat.tools_text(sample.tools)
        strategy = self.options.get("loss_scale", "last_round" if is_preference(sample) else "default")
        rest = TRAINED if strategy == "all" else 0
        pieces = [Piece(chat.block("system", system), rest)] if system else []
        last_question = max((index for index, turn in enumerate(turns) if turn.role != "assistant"), default=0)
        for index, turn in enumerate(turns):
            if turn.role != "assistant":
                pieces.append(Piece(f"{chat.OPEN}user\n", rest))
                pieces += _parts(turn, family, rest)
                pieces += [Piece(chat.CLOSE, rest), Piece(chat.ASSISTANT, HEADER | rest)]
                continue
            loss = holder(sample, (*turn.at, "loss")).get("loss")
            counts = strategy != "last_round" or index > last_question
            flags = ANSWER | (TRAINED if (counts if loss is None else loss) else 0)
            pieces += _parts(turn, family, flags)
            following = turns[index + 1].role if index + 1 < len(turns) else None
            if following or not plain_text(turn).endswith(("<|im_end|>", "<|endoftext|>")):
                # The row's last end token is trained on whatever its turn's `loss` says.
                pieces.append(Piece(chat.CLOSE, flags if following else flags | TRAINED))
        # Text is tokenized in stretches of equal loss.
        return [
            piece._replace(apart=bool(index and (piece.flags ^ pieces[index - 1].flags) & TRAINED))
            for index, piece in enumerate(pieces)
        ]

    def model_limit(self, model: Model) -> int | None:
        config = model.configs.model
        stated = (
            part.get("max_position_embeddings")
            for part in (config, config.get("text_config"))
            if isinstance(part, dict)
        )
        return next((limit for limit in stated if type(limit) is int and limit > 0), None)

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Refusal:
        side = self.options.get("truncation_strategy", "delete")
        if side == "delete":
            return Refusal("raises", "raises") if self.options.get("strict") else Refusal("drops", _SWAPS)
        # Every pad stays, even past the limit; its delimiters are text like any other.
        room, kept = limit - chat.count(tokens, PAD), bytearray()
        for token in tokens if side == "right" else reversed(tokens):
            room -= not token & PAD
            if token & PAD or room >= 0:
                kept.append(token)
        if side == "left":
            kept.reverse()
        kept[0] &= ~TRAINED
        return bytes(kept)


def _parts(turn: Turn, family: Family, flags: int) -> list[Piece]:
    return [
        Piece(chat.part_text(part, family), flags if isinstance(part, Text) else flags & ~TRAINED)
        for part in turn.parts
    ]


def _read_image_tags(reading: Reading) -> None:
    """In a row that lists no images, <img>path</img> is one."""
    refs = media_of(reading.sample)
    if refs["image"] or not any("<img>" in plain_text(turn) for turn in reading.sample.turns):
        return

    def split(part: Text | Slot) -> Iterator[Text | Slot]:
        if isinstance(part, Slot):
            yield part
            return
        for index, text in enumerate(_IMAGE_TAG.split(part.text)):
            if index % 2:
                refs["image"].append(MediaRef("image", text, part.at))
            yield Slot("image", part.at, 0) if index % 2 else Text(text, part.at)

    turns = [replace(turn, parts=[new for part in turn.parts for new in split(part)]) for turn in reading.sample.turns]
    reading.rewrite(turns, refs)


def _mend_markers(reading: Reading) -> None:
    for kind in KINDS:
        sample, marker = reading.sample, MARKERS[kind]
        if missing := [ref for ref in sample.spare if ref.kind == kind]:
            first = next((turn for turn in sample.turns if turn.role != "system"), sample.turns[0])
            added = [Slot(kind, first.at, None) for _ in missing]
            reading.rewrite([replace(one, parts=[*added, *one.parts]) if one is first else one for one in sample.turns])
            message = f"the row lacks {counted(len(missing), f'{marker} marker')}, which ms-swift puts at its start"
            reading.remark("marker-count", "warns", message, missing[0].at)
        elif surplus := [slot for _, slot in sample.slots if slot.kind == kind and slot.ref is None]:
            message = (
                f"the row has {counted(len(surplus), f'{marker} marker')} too many, which ms-swift trains on as text"
            )
            reading.remark("marker-count", "warns", message, surplus[0].at)
    reading.spell_out(lambda _, slot: slot.ref is None, "")


def _join_turns(reading: Reading) -> None:
    """Neighbours of one role become one turn, and tool calls and responses take their tags."""
    turns: list[Turn] = []
    for role, group in groupby(reading.sample.turns, lambda turn: turn.role):
        same = list(group)
        previous = turns[-1].role if turns else None
        late_system = role == "system" and (turns or len(same) > 1)
        if late_system or role not in ("system", "user", "assistant", "tool") or {role, previous} == {"user", "tool"}:
            message = f"ms-swift can't place this {quoted(same[-1].stored_role, 40)} turn"
            reading.remark("turn-order", "raises", message, same[-1].at)
            return
        if role == "assistant" and previous in (None, "system"):
            turns.append(Turn("user", [], same[0].at, None, "user"))
        parts: list[Text | Slot] = []
        for index, turn in enumerate(same):
            try:
                parts += _tagged(turn, same[index - 1] if index else None)
            except (ValueError, RecursionError):
                reading.remark(
                    "trainer-crash", "raises", "the tool call is not JSON with a name and arguments", turn.at
                )
                return
        turns.append(replace(same[0], parts=parts, extras=None))
        if role == "user" and len(same) > 1:
            message = "two user turns follow each other, and ms-swift joins them with nothing between"
            reading.remark("turn-order", "warns", message, same[1].at)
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
