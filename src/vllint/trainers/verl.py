"""Trainer `verl`: its RL dataset for rows with a `prompt`, and its multi-turn SFT dataset for rows with `messages`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from vllint.dialects.sample import ChatSample, Kind, MediaRef, Sample
from vllint.families.base import Family, Layout, Prepared, Rejection
from vllint.media.info import MediaInfo
from vllint.models.model import Model
from vllint.trainers.base import Ignored, Options, Refusal
from vllint.trainers.pieces import PAD, count
from vllint.trainers.qwen_vl_utils import QwenVlUtils
from vllint.trainers.reading import Reading, Remark, media_of

_SFT_MAX_LENGTH = 1024
_SFT: Options = (("sft", True),)
_ASSUMED_FPS = 24.0
_SOURCE_KEYS = {"image": ("image", "image_url", "bytes"), "video": ("video",)}


class Verl(QwenVlUtils):
    name = "verl"
    title = "verl 0.9.1"
    compared = ("5.10.4",)
    default_max_length = 512
    loads_with_datasets = True
    setting_names: ClassVar = {"max_length": "data.max_prompt_length, or data.max_length for SFT"}

    @property
    def on_failure(self) -> str:
        return "filters the row out" if self.options.get("filter_overlong_prompts") else "stops with an error"

    def ignored_settings(self, model: Model) -> Iterator[Ignored]:
        yield from super().ignored_settings(model)
        size, own = self.options.get("image_patch_size", 14), model.family.patch("image")
        if size != own and self.options.get("filter_overlong_prompts"):
            message = (
                f"data.image_patch_size is {size}, but rollout resizes by the model's {own}; "
                "the length filter alone uses it, and so may keep or drop other rows than are reported"
            )
            yield Ignored("data.image_patch_size", message, f"Set it to {own}.")
        if self.options.get("truncation") == "left" and self.options.get("pad_mode") == "no_padding":
            yield Ignored("data.truncation", "with pad_mode no_padding, verl cuts on the right, not the left")

    def item_options(self, sample: ChatSample, ref: MediaRef) -> Options:
        return super().item_options(sample, ref) + (() if sample.prompt_only else _SFT)

    def prepare(self, family: Family, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Rejection:
        return self._fetch(family, kind, info, options, resize=True)

    def layout(self, family: Family, kind: Kind, info: MediaInfo, options: Options = ()) -> Layout | Rejection:
        processor = self.processor(family).published()
        if kind == "image" or _SFT[0] not in options or not processor.samples_frames:
            return super().layout(family, kind, info, options)
        # SFT passes no metadata, so the processor samples the sampled frames again.
        clip = self.prepare(family, kind, info, options)
        if isinstance(clip, Rejection):
            return clip
        return processor.layout(kind, MediaInfo(clip.width, clip.height, "", len(clip.seconds), _ASSUMED_FPS))

    def processor(self, family: Family) -> Family:
        return family.with_quirks(self.quirks)

    def is_comparable(self, kind: Kind, options: Options) -> bool:
        return kind == "image" or _SFT[0] not in options

    def read(self, sample: ChatSample, model: Model) -> Reading:
        reading = Reading(sample)
        is_rl = isinstance(sample.row.get("prompt"), list) and sample.dialect == "prompt"
        if not is_rl and sample.dialect != "messages":
            message = "verl reads turns with `role` and `content`, from `prompt` for RL or `messages` for SFT"
            reading.remark("trainer-crash", "needs converting", message, sample.turns[-1].at[:1], "Convert the row.")
        reading.drop_system_column()
        if is_rl:
            reading.rewrite([turn for turn in reading.sample.turns if turn.at[0] == "prompt"])
            reading.sample = replace(reading.sample, prompt_only=True, tools=None)
        refs = [ref for listed in media_of(sample).values() for ref in listed]
        if not refs and (is_rl or not ("images" in sample.row or "videos" in sample.row)):
            reading.spell_out(lambda _, slot: slot.offset is not None, "verl leaves it in a row that has no media")
        for ref in refs if is_rl or sample.dialect == "messages" else ():
            column = ref.at[0]
            if column not in ("images", "videos", "prompt", "messages"):
                message = f"verl reads media from `{ref.kind}s`, not `{column}`"
                return reading.remark(
                    "trainer-crash", "needs converting", message, ref.at[:1], f"Set data.{ref.kind}_key."
                )
            is_path = isinstance(ref.value, str | list)
            if not is_rl and column != "messages" and is_path and ref.at[-1] not in _SOURCE_KEYS[ref.kind]:
                message = f"verl's SFT dataset can't take the {ref.kind} as a bare path"
                return reading.remark(
                    "trainer-crash", "needs converting", message, ref.at, f'Write it as {{"{ref.kind}": path}}.'
                )
        return reading

    def arrange(self, sample: ChatSample, layouts: list[Layout]) -> tuple[list[Layout], Remark | None]:
        for (_, slot), layout in zip(sample.slots, layouts, strict=True):
            if len(layout.runs) > 1 and not sample.prompt_only:
                message = "verl's SFT dataset works out a Qwen3 video's positions as for Qwen2, and raises IndexError"
                return layouts, Remark("trainer-crash", "raises", message, slot.at, "Give the frames as images.")
        return layouts, None

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        is_rl = isinstance(sample, ChatSample) and sample.prompt_only
        return limit if is_rl or self.settings.max_length else _SFT_MAX_LENGTH

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Refusal:
        if sample.prompt_only:
            if self.options.get("filter_overlong_prompts"):
                return Refusal("drops", "filters it out")
            return Refusal("raises", "raises at rollout") if count(tokens, PAD) else tokens[-limit:]
        side = self.options.get("truncation", "error")
        if side not in ("left", "right"):
            return Refusal("raises", f"raises, since data.truncation is {side}")
        return tokens[-limit:] if side == "left" and self.options.get("pad_mode") == "right" else tokens[:limit]
