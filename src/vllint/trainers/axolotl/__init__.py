"""Trainer `axolotl`: its multimodal collator, which reads one listed image, knows no marker and cuts nothing."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, ClassVar

from vllint.core.errors import VllintError
from vllint.core.findings import DraftFinding, Failure
from vllint.core.messages import counted
from vllint.core.settings import Settings
from vllint.data.containers.base import Source, first_rows
from vllint.data.dialects.sample import ChatSample
from vllint.data.dialects.view import View
from vllint.measure.trainer.base import QWEN_VL, Trainer
from vllint.measure.trainer.conversation import Reading
from vllint.measure.trainer.limit import LengthLimit
from vllint.measure.trainer.loader import Loader, refusal, with_decoded_columns
from vllint.measure.trainer.media import ItemOptions
from vllint.measure.trainer.pieces import END, Piece, block, content, split_at_answers
from vllint.measure.trainer.setup import Setup
from vllint.measure.trainer.token_flags import TRAINED
from vllint.measure.trainer.towers import Balancing
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.trainers.axolotl.config import read_config, registry
from vllint.trainers.axolotl.options import AxolotlOptions
from vllint.trainers.axolotl.rows import read_row
from vllint.trainers.shared.collators import LISTED, CollatorMedia, CollatorPrompt, labelled_by_markers, size_in

_QWEN, _QWEN_SYSTEM = "qwen2_vl", "You are a helpful assistant."
# The templates under which it finds the answers, each with the token that ends one.
_ENDS = {_QWEN: END, "qwen3_5": END, "gemma3": "<end_of_turn>", "gemma3n": "<end_of_turn>", "gemma4": "<turn|>"}
_ENDS |= {"gemma4_unified": "<turn|>", "llama3_2_vision": "<|eot_id|>", "llama4": "<|eot|>"}
_ENDS |= {"pixtral": "</s>", "mistral_v7_tekken": "</s>"}
# The one that its documentation gives, by how the model's type starts.
_USUAL = {"qwen3_5": "qwen3_5", "qwen": _QWEN, "gemma3n": "gemma3n", "gemma3": "gemma3", "gemma4": "gemma4"}


class AxolotlSetup(Setup):
    """The chat template that Axolotl's parts work from."""

    options: AxolotlOptions

    @cached_property
    def usual_template(self) -> str | None:
        """The template that Axolotl's documentation gives for this model."""
        model_type = str(self.model.configs.model.get("model_type"))
        return next((name for start, name in _USUAL.items() if model_type.startswith(start)), None)

    @cached_property
    def template(self) -> Any:
        return self.options.chat_template if self.options.has_config else self.usual_template


class AxolotlLoader(AxolotlSetup, Loader):
    """How Axolotl loads rows."""

    uses_datasets = True
    joins_datasets = True
    datasets_version = "4.8"

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        view, rows = View(dict(settings.columns)), first_rows(sources)
        names = {ours: theirs for row in rows for theirs, ours in view.names(row).items()}
        is_renamed = names.get("messages", "messages") not in ("messages", "conversations")
        return with_decoded_columns(settings, sources[0], has_images="images" in names, is_renamed=is_renamed)

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        if self.options.pipeline:
            return
        names = self.view().names(dict.fromkeys(columns)).values()
        if self.options.has_config and {"messages", "conversations"}.isdisjoint(names):
            message = "Axolotl reads the turns from `field_messages`, `messages` or `conversations`, which no row has"
            yield refusal(message, "field_messages")
        marker, written = self.family.marker("image"), registry()["templates"].get(self.template, False)
        if written is None or (isinstance(written, str) and marker not in written):
            what = "raises on typed parts" if written is None else "writes no placeholder for this model's images"
            remedy = f"Set chat_template: {self.usual_template}." if self.usual_template else "Leave chat_template out."
            yield refusal(f"the chat_template {self.template} {what}", "chat_template", remedy)

    def check_size(self, rows: int, dropped: int) -> Iterator[DraftFinding]:
        held = self.options.val_set_size
        if rows and (int(held) if held > 1 else held * rows) > rows - 1:
            message = f"val_set_size {held:g} leaves none of {counted(rows, 'row')} to train on"
            yield refusal(message, "val_set_size")


class AxolotlMedia(CollatorMedia):
    """How Axolotl opens and resizes media."""

    ignores_unsupported_kinds = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.settings.resize in ("min", "max"):
            raise VllintError("under axolotl, --resize is its image_size: a side, or WIDTHxHEIGHT")
        self._size = size_in(self.settings.resize) or self.vision_setting("image_size")

    def handed_over(self, kind: Kind, info: MediaInfo, options: ItemOptions) -> MediaInfo | Failure | None:
        """`image_size` reaches only a listed image. A number pads it to a square, and a pair stretches it."""
        if LISTED not in options:
            return None
        size = self._size
        if isinstance(size, int) and not round(min(info.width, info.height) / max(info.width, info.height) * size):
            return Failure("geometry", "would be resized to nothing", "Raise image_size.")
        width, height = (size, size) if isinstance(size, int) else size or (info.width, info.height)
        return MediaInfo(width, height, "")


class AxolotlPrompt(AxolotlSetup, CollatorPrompt):
    """How Axolotl reads a conversation and writes its prompt."""

    @cached_property
    def _end(self) -> str | None:
        """The token that ends an answer, if only answers are trained on."""
        return None if self.options.train_on_inputs else _ENDS.get(str(self.template))

    def read(self, sample: ChatSample) -> Reading:
        reading = read_row(sample, self.options)
        if self._end and not self.options.pipeline:
            self.note_lost_answers(reading, "Axolotl")
        return reading

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        return self.template == _QWEN or super().keeps_media(role, first, kind)

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if self.template == _QWEN:  # it writes each role as it is, under Qwen3-VL too
            blocks = [] if sample.turns[0].role == "system" else [block("system", _QWEN_SYSTEM)]
            blocks += [block(turn.role, content(turn, self.spans)) for turn in sample.turns]
            pieces = split_at_answers("".join(blocks))
        else:
            pieces = super().pieces(sample, labelled)
        if self._end:
            return list(labelled_by_markers(pieces, self._end))
        return [(text, flags | TRAINED) for text, flags in pieces]

    @cached_property
    def untrained_ids(self) -> frozenset[int]:
        tokens, template = self.family.tokens, self.template or ""
        usual = self.family.marker("image"), tokens.video if template == "qwen3_5" else ""
        return self.ids_of(*tokens if template.startswith("gemma") else usual)


class AxolotlLimit(LengthLimit):
    """What Axolotl does with a long row."""

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Failure:
        return tokens


class Axolotl(AxolotlSetup, Trainer):
    """Axolotl's multimodal collator."""

    name = "axolotl"
    title = "Axolotl 0.19.0"
    version = "0.19.0"
    config_name = "Axolotl"
    transformers_versions = ("5.16.1",)
    compared_families = (*QWEN_VL, "qwen3.5", "gemma3", "gemma4")
    setting_names: ClassVar = {"max_length": "sequence_len", "resize": "image_size"}
    shares_structures = True
    usual_balancing = Balancing()
    options_class = AxolotlOptions
    loader_class = AxolotlLoader
    media_class = AxolotlMedia
    prompt_class = AxolotlPrompt
    limit_class = AxolotlLimit
    read_config = staticmethod(read_config)
    project_writer = "vllint.trainers.axolotl.project:point_at_repairs"
    adapter = "vllint.trainers.axolotl.adapter:Axolotl"

    def assumed_options(self) -> dict[str, Any]:
        return {"chat_template": self.template}

    def unmodelled(self) -> list[str]:
        if self.template in (_QWEN, None, "tokenizer_default"):
            return []
        return [f"Axolotl's own chat_template {self.template} is not modelled; the model's is assumed"]

    def ignored_settings(self) -> Iterator[DraftFinding]:
        yield from super().ignored_settings()
        is_unset = self.template in (None, "tokenizer_default") and not self.options.pipeline
        if is_unset and self.usual_template and not self.options.train_on_inputs:
            message = "Axolotl finds the answers only under a named chat_template, so it trains on the questions too"
            yield DraftFinding(message, "chat_template", remedy=f"Set chat_template: {self.usual_template}.")
