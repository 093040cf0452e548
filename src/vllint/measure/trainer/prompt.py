"""How a trainer reads a conversation, writes it as a prompt, and labels it."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import ClassVar

from vllint.core.findings import DraftFinding
from vllint.data.dialects.assembly import without_kind
from vllint.data.dialects.sample import ChatSample, MediaRef
from vllint.measure.trainer import audio as sounds
from vllint.measure.trainer.conversation import Reading
from vllint.measure.trainer.loader import Loader
from vllint.measure.trainer.media import MediaHandler
from vllint.measure.trainer.pieces import Piece, chatml, split_at_answers, split_by_rendering
from vllint.measure.trainer.setup import Part, Setup
from vllint.media.kinds import KINDS, MODALITIES
from vllint.media.kinds.base import Kind
from vllint.models.families.base import Layout


class PromptBuilder(Part):
    """Writes a sample's prompt. By default it uses the model's chat template, and trains on the answers."""

    has_own_templates: ClassVar[bool] = False  # whether it ignores the model's chat template
    masks_first_token: ClassVar[bool] = False  # whether it takes the label off a row's first token
    adds_bos: ClassVar[bool] = True  # the tokenizer adds its own BOS, unless the text starts with one
    wraps_strings: ClassVar[bool] = False  # a string reaches the chat template as a list of one part

    def __init__(self, setup: Setup, loader: Loader, media: MediaHandler) -> None:
        super().__init__(setup)
        self.loader = loader
        self.media = media

    @cached_property
    def spans(self) -> dict[Kind, str]:
        return {kind: self.family.written(kind) for kind in KINDS}

    @cached_property
    def markers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(self.family.marker, KINDS))))

    @property
    def may_mistake_template(self) -> bool:
        return False

    def template_fault(self, sample: ChatSample) -> DraftFinding | None:
        """How the template that it was given writes this row otherwise than the model's own would."""
        return None

    def reads_marker(self, kind: Kind) -> bool:
        """Whether an optional kind's marker is one, even in a row that lists nothing of that kind."""
        return kind not in self.media.unmodelled_kinds and bool(self.family.marker(kind))

    def without_unmodelled_media(self, sample: ChatSample) -> tuple[ChatSample, list[MediaRef]]:
        """What `read` is given, and the media that are taken out since it does not follow them."""
        aside = [ref for ref in sample.refs if ref.kind in self.media.unmodelled_kinds]
        for kind in {slot.kind for _, slot in sample.slots} | {ref.kind for ref in aside}:
            if not MODALITIES[kind].is_optional:
                continue
            is_meant = any(ref.kind == kind for ref in sample.refs) or self.reads_marker(kind)
            is_meant |= any(slot.kind == kind and slot.offset is None for _, slot in sample.slots)
            if kind in self.media.unmodelled_kinds or not is_meant:
                sample = without_kind(sample, kind)
        return sample, aside

    def read(self, sample: ChatSample) -> Reading:
        """The conversation as it understands it, and what it does that the user may not expect."""
        return Reading(sample)

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        return self.model.keeps_media(role, first, kind)

    def arrange(self, reading: Reading, layouts: list[Layout]) -> list[Layout]:
        """The layouts that it writes into the prompt, should they not be the items' own."""
        if self.media.uses_audio_in_video:
            return sounds.with_merged_sounds(reading, layouts, self.family)
        if self.media.processor.stacks_videos and not self.is_plain:
            videos = [
                (slot, one)
                for (_, slot), one in zip(reading.sample.slots, layouts, strict=True)
                if slot.kind == "video"
            ]
            if odd := next((slot for slot, one in videos if one.frames != videos[0][1].frames), None):
                message = (
                    "the processor stacks a row's videos, and this one has another number of frames than the first"
                )
                reading.report("trainer-crash", "raises", message, odd.at, "Keep to one video a row.")
        return layouts

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        """The prompt, with one pad for each item. Unless `labelled`, only the text and APART need be right.

        Raises TemplateRefusedError.
        """
        template, asks = self.model.template, sample.prompt_only and not self.is_plain
        if template is None:
            return split_at_answers(chatml(sample, self.family.default_system, self.spans))
        render = partial(template.render, as_parts=self.wraps_strings)
        text = render(sample.turns, sample.tools, asks)
        if not labelled:
            return [(text, 0)]
        return split_at_answers(text) if self.family.writes_chatml else split_by_rendering(text, sample, render)

    def trained_ranges(self, ids: Sequence[int]) -> list[range] | None:
        """For a trainer that finds its labels in the tokens, not in the turns."""
        return None

    @property
    def trains_any_role(self) -> bool:
        """It takes loss on a row that has no assistant's turn too."""
        return False

    @property
    def untrained_ids(self) -> Collection[int]:
        """Tokens that it takes no loss on, wherever they stand."""
        return ()

    @property
    def late_end_id(self) -> int | None:
        """The label of a trained token outside the answers, for a template whose answers have no end token."""
        return None
