"""Trainer `trl`: SFTTrainer's collator for vision-language data. It knows no text marker, and no `videos` column."""

import os
from collections.abc import Iterator
from typing import ClassVar

from vllint.dialects.media_refs import listed_media
from vllint.dialects.sample import ChatSample, MediaRef, Sample, Slot
from vllint.findings import DraftFinding
from vllint.modalities import KINDS
from vllint.quirks import Quirk
from vllint.trainers.base import Trainer
from vllint.trainers.config import ConfiguredDataset, Section, TrainConfig, located, take_model
from vllint.trainers.prompt import APART, Piece
from vllint.trainers.qwen_vl_utils import options_in
from vllint.trainers.reading import Reading, holder, is_inline, is_preference
from vllint.trainers.sequence import ANSWER, HEADER, TRAINED
from vllint.wording import counted, quoted

_UNLIMITED = 10**12
_UNMODELLED = {
    "packing": "joins rows, and TRL refuses it for data with images",
    "padding_free": "joins rows, and TRL refuses it for data with images",
    "chat_template_path": "replaces the model's chat template",
    "eos_token": "changes the token that ends a sequence",
    "max_prompt_length": "limits the prompt apart from the answer",
}
_ROLES = ("system", "user", "assistant", "tool")
_NO_MARKER = "TRL has no marker, and puts a row's images at the start of its first question"


class Trl(Trainer):
    name = adapter = "trl"
    title = "TRL 1.20.0"
    default_max_length = 1024
    loads_with_datasets = True
    setting_names: ClassVar = {"max_length": "max_length"}

    @staticmethod
    def read_config(section: Section, config: TrainConfig) -> bool:
        if is_ours := section.has("model_name_or_path", "dataset_name", "datasets"):
            _read_config(section, config)
        return is_ours

    def ignored_settings(self) -> Iterator[DraftFinding]:
        yield from super().ignored_settings()
        if self.options.get("assistant_only_loss") and Quirk.NO_ASSISTANT_MASKS in self.quirks:
            message = f"TRL refuses assistant_only_loss for data with images under transformers {self.transformers}"
            yield DraftFinding(message, "assistant_only_loss", remedy="Use transformers 5.18 or later.")

    def read(self, sample: ChatSample) -> Reading:
        reading = Reading(sample)
        has_images = "images" in sample.row or "image" in sample.row
        if sample.dialect not in ("messages", "prompt") and (has_images or sample.dialect != "sharegpt"):
            message = "TRL's vision collator reads only `messages`, or `prompt` and `completion`, and raises KeyError"
            return reading.report("trainer-crash", "raises", message, sample.turns[-1].at[:1], "Convert the row.")
        reading.drop_system_column()
        if has_images and (odd := next((turn for turn in sample.turns if turn.stored_role not in _ROLES), None)):
            return reading.report("turn-order", "raises", f"TRL knows no role {quoted(odd.stored_role, 40)}", odd.at)
        if has_images and sample.dialect == "messages" and sample.tools:
            reading.drop_tools()
            reading.report("ignored-setting", "trains", "TRL's vision collator leaves the tools out", ("tools",))
        if not isinstance(sample.row.get("prompt"), list) and sample.dialect == "prompt":
            reading.unmodelled = "TRL applies no chat template to a prompt that is plain text"
        self._place_media(reading)
        return reading

    def _place_media(self, reading: Reading) -> None:
        sample = reading.sample
        own = {slot.at: slot.ref for _, slot in sample.slots if slot.ref and is_inline(slot)}
        inline = list(own.values())
        listed = listed_media(sample.row, "image", ("image", "images")) or []
        unread = listed_media(sample.row, "video") or (not listed and listed_media(sample.row, "image"))
        if unread and not any(ref.kind == unread[0].kind for ref in inline):
            message = f"TRL never reads `{unread[0].at[0]}`, so the row is trained on without its {unread[0].kind}"
            remedy = "List images in `images`, and put a video's path in a typed part."
            reading.report("marker-count", "corrupts", message, unread[0].at[:1], remedy)
        for ref in inline:
            if options := options_in(holder(sample.row, ref.at)):
                message = (
                    f"the {ref.kind}'s own {options[0][0]} does nothing: the processor reads no options from a part"
                )
                reading.report("ignored-setting", "trains", message, ref.at[:-1], "Set it on the processor.")
        reading.keep_as_text(lambda _, slot: slot.offset is not None, _NO_MARKER)
        turns, slots = reading.sample.turns, [slot for _, slot in reading.sample.slots]
        if listed and (first := next((turn for turn in turns if turn.role == "user" and not turn.typed), None)):
            added = [Slot("image", ref.at, None) for ref in listed]
            turns = [turn.with_parts([*added, *turn.parts]) if turn is first else turn for turn in turns]
            slots = [part for turn in turns for part in turn.parts if isinstance(part, Slot)]
        places = [slot for slot in slots if slot.kind == "image" and slot.at not in own]
        if len(places) != len(listed):
            message = (
                f"TRL finds {counted(len(places), 'image place')}, but the row lists {counted(len(listed), 'image')}"
            )
            reading.report("marker-count", "raises", message, (places or listed)[-1].at)
        pool = iter(listed)
        taken = [own.get(slot.at) or (next(pool, None) if slot.kind == "image" else None) for slot in slots]
        reading.rewrite(turns, {kind: [ref for ref in taken if ref and ref.kind == kind] for kind in KINDS})
        if sample.dialect == "prompt" and not sample.prompt_only:
            _check_completion(reading, inline)

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        """The default is SFTTrainer's, and does not hold for an RL prompt."""
        return self.settings.max_length if isinstance(sample, ChatSample) and sample.prompt_only else limit

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if sample.dialect != "prompt" and not is_preference(sample):
            everything = 0 if self.options.get("assistant_only_loss") else TRAINED
            return [(text, flags | everything) for text, flags in super().pieces(sample, labelled)]
        # The completion is tokenized apart from the prompt, and starts after its last assistant header.
        pieces = super().pieces(sample, labelled=True)
        headers = [index for index, (_, flags) in enumerate(pieces) if flags & HEADER] or [len(pieces)]
        earlier = sum(turn.role == "assistant" and turn.at[0] == "prompt" for turn in sample.turns)
        start = headers[min(earlier, len(headers) - 1) if sample.dialect == "prompt" else -1] + 1
        prompt = TRAINED if self.options.get("completion_only_loss") is False else 0
        asked = [(text, flags & ~(ANSWER | TRAINED) | prompt) for text, flags in pieces[:start]]
        answered = enumerate(pieces[start:])
        return asked + [(text, flags | TRAINED | APART * (not index)) for index, (text, flags) in answered]


def _check_completion(reading: Reading, inline: list[MediaRef]) -> None:
    """With a prompt and a completion, the processor is given the `images` column and nothing else."""
    if inline:
        message = f"with `prompt` and `completion`, TRL gives the processor no {inline[0].kind} that a part names"
        reading.report("trainer-crash", "raises", message, inline[0].at, "Use `messages`, or list images in `images`.")
    for _, slot in reading.sample.slots:
        if slot.at[0] == "completion" and not reading.stop:
            reading.report("misplaced-marker", "raises", "TRL takes no media in a completion", slot.at)


def _read_config(section: Section, config: TrainConfig) -> None:
    take_model(config, section, "model_name_or_path")
    config.take("max_length", section, "max_length", int)
    if section.has("max_length") and "max_length" not in config.values:  # null turns truncation off
        config.values["max_length"] = (_UNLIMITED, f"{section.origin('max_length')} is null")
    config.take_option(section, "assistant_only_loss", bool)
    config.take_option(section, "completion_only_loss", bool)
    config.note(section, _UNMODELLED)
    if section.get("truncation_mode", str) not in (None, "keep_start"):
        config.note(section, {"truncation_mode": "keeps a row's end, and TRL refuses it for data with images"})
    mixture = section.values.get("datasets") or []
    if not isinstance(mixture, list) or not all(isinstance(entry, dict) for entry in mixture):
        raise section.error("datasets", "a list of mappings", mixture)
    # A mixture replaces dataset_name.
    for name in [] if mixture else section.names("dataset_name"):
        _add(config, name, section)
    for index, values in enumerate(mixture):
        entry = Section(values, section.source, f"datasets[{index}].")
        if isinstance(values.get("data_files"), dict):
            splits = entry.section("data_files")
            files = [file for split in splits.values for file in splits.names(split)]
        else:
            files = entry.names("data_files")
        folder = located(entry.get("path", str) or ".", section.source)
        for file in files:
            config.add_file(file, located(os.path.join(folder, file) if os.path.isdir(folder) else file, entry.source))
        for name in [] if files else entry.names("data_dir") or entry.names("path"):
            _add(config, name, section)


def _add(config: TrainConfig, name: str, section: Section) -> None:
    if os.path.exists(path := located(name, section.source)):
        config.add_file(name, path)
    else:
        config.datasets.append(ConfiguredDataset(name, None, "it is not a local file or folder"))


TRAINER = Trl
