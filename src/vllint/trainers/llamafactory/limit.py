"""What LLaMA-Factory does with a long row."""

from functools import cached_property

from vllint.data.dialects.sample import ChatSample, Sample
from vllint.measure.trainer.limit import LengthLimit
from vllint.measure.trainer.token_flags import ANSWER, stretches
from vllint.trainers.llamafactory.prompt import LlamaFactoryPrompt
from vllint.trainers.llamafactory.setup import LlamaFactorySetup


class LlamaFactoryLimit(LlamaFactorySetup, LengthLimit):
    """What LLaMA-Factory does with a long row."""

    prompt: LlamaFactoryPrompt
    default = 2048

    @cached_property
    def reserved_tokens(self) -> int:
        return int(bool(self.options.packing or self.options.neat_packing))

    @cached_property
    def block_length(self) -> int | None:
        is_joined = self.options.stage == "pt" and self.options.packing is not False
        return (self.settings.max_length or self.default) - self.reserved_tokens if is_joined else None

    def for_row(self, sample: Sample, limit: int | None) -> int | None:
        """A cache is trained on as it was cut when it was made."""
        is_whole = self.block_length or self.options.tokenized_path
        return None if is_whole or not limit else limit - self.reserved_tokens

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes:
        """Question and answer pairs share what is left of the limit, one pair after another."""
        if self.options.stage == "pt":
            return tokens[:limit]
        end = b""
        if self.template and self.template.efficient_eos and not self.prompt.is_one_pair(sample):
            tokens, end, limit = tokens[:-1], tokens[-1:], limit - 1
        sides = stretches(tokens, ANSWER)
        pairs = list(zip(sides[::2], sides[1::2], strict=False))
        order = -1 if self.options.mask_history else 1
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
        return b"".join(kept[::order]) + end
