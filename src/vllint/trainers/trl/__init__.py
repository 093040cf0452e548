"""Trainer `trl`: SFTTrainer's collator for vision-language data. It knows no text marker, and no `videos` column."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from vllint.core.findings import DraftFinding
from vllint.core.messages import counted, quoted
from vllint.data.dialects.media_refs import listed_media
from vllint.data.dialects.sample import ChatSample, MediaRef, Sample, Slot, value_at
from vllint.measure.trainer.base import OTHER_FAMILIES, QWEN_VL, Trainer
from vllint.measure.trainer.conversation import CONVERT, Reading, by_kind, holder, is_inline, is_preference
from vllint.measure.trainer.limit import LengthLimit
from vllint.measure.trainer.media import MediaHandler
from vllint.measure.trainer.pieces import APART, Piece, split_at_completion
from vllint.measure.trainer.prompt import PromptBuilder
from vllint.measure.trainer.token_flags import ANSWER, HEADER, TRAINED
from vllint.measure.trainer.towers import Balancing
from vllint.models.transformers_versions import Quirk
from vllint.trainers.shared.fetcher import options_in
from vllint.trainers.trl.columns import TrlLoader
from vllint.trainers.trl.config import read_config
from vllint.trainers.trl.options import TrlOptions

_ROLES = ("system", "user", "assistant", "tool")
_NO_MARKER = "TRL has no marker, and puts a row's images at the start of its first question"


class TrlMedia(MediaHandler):
    """How TRL opens and resizes media."""

    ignores_unsupported_kinds = True


class TrlPrompt(PromptBuilder):
    """How TRL reads a conversation and writes its prompt."""

    options: TrlOptions
    loader: TrlLoader
    wraps_strings = True
    adds_bos = False

    def read(self, sample: ChatSample) -> Reading:
        reading = Reading(sample)
        has_images = self.loader.has_images(sample.row)
        if sample.dialect not in ("messages", "prompt") and (has_images or not _is_converted(sample)):
            message = "TRL reads such a row only as `messages`, or `prompt` and `completion`, and raises KeyError"
            return reading.crash(message, sample.turns[-1].at[:1], CONVERT)
        self.loader.check_row(reading)
        if reading.stop:  # its images are not placed, which is no fault of their own
            reading.sample = sample.with_turns(sample.turns, [], sample.tools)
            return reading
        reading.drop_system_column("TRL")
        odd = next((turn for turn in sample.turns if turn.message and "role" not in turn.message), None)
        if odd and (has_images or sample.dialect == "prompt"):
            return reading.crash("TRL reads `role` and `content` here", odd.at)
        if has_images and (odd := next((turn for turn in sample.turns if turn.stored_role not in _ROLES), None)):
            return reading.report("turn-order", "raises", f"TRL knows no role {quoted(odd.stored_role, 40)}", odd.at)
        reading.keep_stored_roles()
        if has_images and sample.dialect == "messages" and sample.tools:
            reading.drop_tools()
            reading.report("ignored-setting", "trains", "TRL's vision collator leaves the tools out", ("tools",))
        if not isinstance(sample.row.get("prompt"), list) and sample.dialect == "prompt":
            reading.unmodelled = "TRL applies no chat template to a prompt that is plain text"
        self._place_media(reading)
        return reading

    def _place_media(self, reading: Reading) -> None:
        sample = reading.sample
        named = [slot for _, slot in sample.slots if is_inline(slot)]
        has_images = self.loader.has_images(sample.row)
        if has_images:  # an image part without the key `image` is a place for a listed one
            parts = ((slot, value_at(sample.row, slot.at)) for slot in named)
            named = [slot for slot, part in parts if part.get("type") != "image" or "image" in part]
        by_part = {slot.at: slot.ref for slot in named if slot.ref}
        inline = list(by_part.values())
        order = ("images", "image") if self.loader.is_grpo(sample.row) else ("image", "images")
        listed = listed_media(sample.row, "image", order) or []
        unread = listed_media(sample.row, "video") or (not listed and listed_media(sample.row, "image"))
        if unread and not any(ref.kind == unread[0].kind for ref in inline):
            message = f"TRL never reads `{unread[0].at[0]}`, so the row is trained on without its {unread[0].kind}"
            remedy = "List images in `images`. A video goes in a typed part, beside an `images` column."
            reading.report("marker-count", "corrupts", message, unread[0].at[:1], remedy)
        for ref in inline:
            if options := options_in(holder(sample.row, ref.at)):
                why = f"the {ref.kind}'s own {options[0][0]} does nothing: the processor reads no options from a part"
                reading.report("ignored-setting", "trains", why, ref.at[:-1], "Set it on the processor.")
        reading.keep_as_text(lambda _, slot: slot.offset is not None, _NO_MARKER)
        turns, slots = reading.sample.turns, [slot for _, slot in reading.sample.slots]
        if listed and (first := next((turn for turn in turns if turn.role == "user" and not turn.typed), None)):
            added = [Slot("image", ref.at, None) for ref in listed]
            turns = [turn.with_parts([*added, *turn.parts]) if turn is first else turn for turn in turns]
            slots = [part for turn in turns for part in turn.parts if isinstance(part, Slot)]
        places = [slot for slot in slots if slot.kind == "image" and slot.at not in by_part]
        if len(places) != len(listed):
            why = f"TRL finds {counted(len(places), 'image place')}, but the row lists {counted(len(listed), 'image')}"
            reading.report("marker-count", "raises", why, (places or listed)[-1].at)
        pool = iter(listed)
        taken = [by_part.get(slot.at) or (next(pool, None) if slot.kind == "image" else None) for slot in slots]
        reading.rewrite(turns, by_kind(taken))
        if sample.dialect == "prompt" and not sample.prompt_only and has_images:
            _check_completion(reading, [ref for ref in inline if self.family.marker(ref.kind)])

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if sample.dialect != "prompt" and not is_preference(sample):
            everything = 0 if self.options.assistant_only_loss else TRAINED
            return [(text, flags | everything) for text, flags in super().pieces(sample, labelled)]
        pieces = super().pieces(sample, labelled=True)
        prompt = TRAINED if self.options.completion_only_loss is False else 0
        roles = [turn.role for turn in sample.turns if turn.at[0] == "prompt"]
        if roles and roles[-1] != "assistant" and not sample.prompt_only:
            asked, answer = split_at_completion(sample, pieces, partial(super().pieces, labelled=False))
            return [(text, flags | prompt) for text, flags in asked] + [(text, one | TRAINED) for text, one in answer]
        # Where no `prompt` asks for it, the completion starts after its assistant header.
        headers = [index for index, (_, flags) in enumerate(pieces) if flags & HEADER] or [len(pieces)]
        earlier = sum(turn.role == "assistant" and turn.at[0] == "prompt" for turn in sample.turns)
        start = headers[min(earlier, len(headers) - 1) if sample.dialect == "prompt" else -1] + 1
        asked = [(text, flags & ~(ANSWER | TRAINED) | prompt) for text, flags in pieces[:start]]
        answered = enumerate(pieces[start:])
        return asked + [(text, flags | TRAINED | (0 if index else APART)) for index, (text, flags) in answered]


class TrlLimit(LengthLimit):
    """What TRL does with a long row."""

    default = 1024

    def for_row(self, sample: Sample, limit: int | None) -> int | None:
        """The default is SFTTrainer's, and does not hold for an RL prompt."""
        return self.settings.max_length if isinstance(sample, ChatSample) and sample.prompt_only else limit


class Trl(Trainer):
    """TRL's SFT, preference and GRPO trainers."""

    options: TrlOptions
    loader: TrlLoader
    name = "trl"
    title = "TRL 1.20.0"
    version = "1.20.0"
    config_name = "TRL"
    compared_families = (*QWEN_VL, *(name for name in OTHER_FAMILIES if name != "gemma3n"))
    setting_names: ClassVar = {"max_length": "max_length"}
    shares_structures = True
    usual_balancing = Balancing()
    uses_hf_trainer = True
    options_class = TrlOptions
    loader_class = TrlLoader
    media_class = TrlMedia
    prompt_class = TrlPrompt
    limit_class = TrlLimit
    read_config = staticmethod(read_config)
    project_writer = "vllint.trainers.trl.project:point_at_repairs"
    adapter = "vllint.trainers.trl.adapter:Trl"

    def unmodelled(self) -> list[str]:
        keys = self.options.text_only_keys
        return [f"{key} is not modelled for rows of text alone" for key in keys if not self.loader.has_images({})]

    def ignored_settings(self) -> Iterator[DraftFinding]:
        yield from super().ignored_settings()
        if self.options.assistant_only_loss and Quirk.NO_ASSISTANT_MASKS in self.quirks:
            message = f"TRL refuses assistant_only_loss for data with images under transformers {self.transformers}"
            yield DraftFinding(message, "assistant_only_loss", remedy="Use transformers 5.18 or later.")


def _is_converted(sample: ChatSample) -> bool:
    """Whether the row is in ShareGPT's form, which the text pipeline of SFT converts."""
    last = sample.turns[-1]
    return last.at[0] == "conversations" and "from" in (last.message or ()) and not is_preference(sample)


def _check_completion(reading: Reading, inline: list[MediaRef]) -> None:
    """With a prompt and a completion, the processor is given the `images` column and nothing else."""
    if inline:
        message = f"with `prompt` and `completion`, TRL gives the processor no {inline[0].kind} that a part names"
        reading.crash(message, inline[0].at, "Use `messages`, or list images in `images`.")
    for _, slot in reading.sample.slots:
        if slot.at[0] in ("completion", "chosen", "rejected") and not reading.stop:
            reading.report("misplaced-marker", "raises", "TRL takes no media in a completion or an answer", slot.at)
