"""Trainer `trl`: SFTTrainer's collator for vision-language data. It knows no text marker, and no `videos` column."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from vllint.dialects.media_refs import listed_media
from vllint.dialects.sample import ChatSample, MediaRef, Sample, Slot, Turn
from vllint.models.model import Model
from vllint.quirks import Quirk
from vllint.trainers.base import Ignored, Trainer
from vllint.trainers.fetching import options_in
from vllint.trainers.pieces import ANSWER, HEADER, TRAINED, Piece
from vllint.trainers.reading import Reading, Refs, holder, is_inline, is_preference
from vllint.wording import counted, quoted

_ROLES = ("system", "user", "assistant", "tool")
_NO_MARKER = "TRL has no marker, and puts a row's images at the start of its first question"


class Trl(Trainer):
    name = "trl"
    title = "TRL 1.20.0"
    default_max_length = 1024
    loads_with_datasets = True
    setting_names: ClassVar = {"max_length": "max_length"}

    def ignored_settings(self, model: Model) -> Iterator[Ignored]:
        yield from super().ignored_settings(model)
        if self.options.get("assistant_only_loss") and Quirk.NO_ASSISTANT_MASKS in self.quirks:
            message = f"TRL refuses assistant_only_loss for data with images under transformers {self.transformers}"
            yield Ignored("assistant_only_loss", message, "Use transformers 5.18 or later.")

    def read(self, sample: ChatSample, model: Model) -> Reading:
        reading = Reading(sample)
        has_images = "images" in sample.row or "image" in sample.row
        if sample.dialect not in ("messages", "prompt") and (has_images or sample.dialect != "sharegpt"):
            message = "TRL's vision collator reads only `messages`, or `prompt` and `completion`, and raises KeyError"
            return reading.remark("trainer-crash", "raises", message, sample.turns[-1].at[:1], "Convert the row.")
        reading.drop_system_column()
        if has_images and (odd := next((turn for turn in sample.turns if turn.stored_role not in _ROLES), None)):
            return reading.remark("turn-order", "raises", f"TRL knows no role {quoted(odd.stored_role, 40)}", odd.at)
        if has_images and sample.dialect == "messages" and sample.tools:
            reading.sample = replace(reading.sample, tools=None)
            reading.remark("ignored-setting", "warns", "TRL's vision collator leaves the tools out", ("tools",))
        if not isinstance(sample.row.get("prompt"), list) and sample.dialect == "prompt":
            reading.unmodelled = "TRL applies no chat template to a prompt that is plain text"
        self._place_media(reading)
        return reading

    def _place_media(self, reading: Reading) -> None:
        sample = reading.sample
        inline = [slot.ref for _, slot in sample.slots if slot.ref and is_inline(slot)]
        listed = listed_media(sample.row, "image", ("image", "images")) or []
        unread = listed_media(sample.row, "video") or (not listed and listed_media(sample.row, "image"))
        if unread and not any(ref.kind == unread[0].kind for ref in inline):
            message = f"TRL never reads `{unread[0].at[0]}`, so the row is trained on without its {unread[0].kind}"
            remedy = "List images in `images`, and put a video's path in a typed part."
            reading.remark("marker-count", "spoils", message, unread[0].at[:1], remedy)
        for ref in inline:
            if options := options_in(holder(sample, ref.at)):
                message = (
                    f"the {ref.kind}'s own {options[0][0]} does nothing: the processor reads no options from a part"
                )
                reading.remark("ignored-setting", "warns", message, ref.at[:-1], "Set it on the processor.")
        own = {slot.at: slot.ref for _, slot in sample.slots if is_inline(slot)}
        reading.spell_out(lambda _, slot: slot.offset is not None, _NO_MARKER)
        turns = _with_images_first(reading.sample.turns, listed)
        slots = [part for turn in turns for part in turn.parts if isinstance(part, Slot)]
        places = [slot for slot in slots if slot.kind == "image" and slot.at not in own]
        if len(places) != len(listed):
            message = (
                f"TRL finds {counted(len(places), 'image place')}, but the row lists {counted(len(listed), 'image')}"
            )
            reading.remark("marker-count", "raises", message, (places or listed)[-1].at)
        pool = iter(listed)
        refs: Refs = {"image": [], "video": []}
        for slot in slots:
            if found := own.get(slot.at) or (next(pool, None) if slot.kind == "image" else None):
                refs[slot.kind].append(found)
        reading.rewrite(turns, refs)
        if sample.dialect == "prompt" and not sample.prompt_only:
            _check_completion(reading, inline)

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        """The default is SFTTrainer's, and does not hold for an RL prompt."""
        return self.settings.max_length if isinstance(sample, ChatSample) and sample.prompt_only else limit

    def pieces(self, sample: ChatSample, model: Model) -> list[Piece]:
        pieces = super().pieces(sample, model)
        if sample.dialect != "prompt" and not is_preference(sample):
            everything = 0 if self.options.get("assistant_only_loss") else TRAINED
            return [piece._replace(flags=piece.flags | everything) for piece in pieces]
        # The completion is tokenized apart from the prompt, and starts after its last assistant header.
        headers = [index for index, piece in enumerate(pieces) if piece.flags & HEADER]
        earlier = sum(turn.role == "assistant" and turn.at[0] == "prompt" for turn in sample.turns)
        start = (
            headers[min(earlier, len(headers) - 1) if sample.dialect == "prompt" else -1] + 1
            if headers
            else len(pieces)
        )
        prompt = TRAINED if self.options.get("completion_only_loss") is False else 0
        return [
            Piece(text, flags & ~(ANSWER | TRAINED) | prompt if index < start else flags | TRAINED, index == start)
            for index, (text, flags, _) in enumerate(pieces)
        ]


def _with_images_first(turns: list[Turn], listed: list[MediaRef]) -> list[Turn]:
    first = next((turn for turn in turns if turn.role == "user" and not turn.typed), None)
    added = [Slot("image", ref.at, None) for ref in listed]
    return [replace(turn, parts=[*added, *turn.parts]) if turn is first else turn for turn in turns]


def _check_completion(reading: Reading, inline: list[MediaRef]) -> None:
    """With a prompt and a completion, the processor is given the `images` column and nothing else."""
    if inline:
        message = f"with `prompt` and `completion`, TRL gives the processor no {inline[0].kind} that a part names"
        reading.remark("trainer-crash", "raises", message, inline[0].at, "Use `messages`, or list images in `images`.")
    for _, slot in reading.sample.slots:
        if slot.at[0] == "completion" and not reading.stop:
            reading.remark("misplaced-marker", "raises", "TRL takes no media in a completion", slot.at)
