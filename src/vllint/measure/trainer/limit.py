"""A trainer's length limit, and what it does with a row that is over it."""

from typing import ClassVar

from vllint.core.findings import Failure
from vllint.data.dialects.sample import ChatSample, Sample
from vllint.measure.trainer.prompt import PromptBuilder
from vllint.measure.trainer.setup import Part, Setup


class LengthLimit(Part):
    """Cuts, drops or refuses long rows. By default it keeps a row's first tokens."""

    default: ClassVar[int | None] = None  # the limit when none is given

    def __init__(self, setup: Setup, prompt: PromptBuilder) -> None:
        super().__init__(setup)
        self.prompt = prompt

    def of_model(self) -> int | None:
        """The limit that the trainer takes from the model's config when none is given."""
        return None

    @property
    def reserved_tokens(self) -> int:
        """The number of tokens by which a row must stay under the length setting."""
        return 0

    def for_row(self, sample: Sample, limit: int | None) -> int | None:
        """The limit that holds for this sample, given the run's. None means that it is never cut."""
        return limit

    @property
    def block_length(self) -> int | None:
        """The size of the blocks that pretraining cuts from the joined rows, or None if rows stay apart."""
        return None

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Failure:
        """Return the flags of the tokens that are kept of a long row, or why the row is dropped or raises.

        It may go only by PAD, DELIMITER, TRAINED and ANSWER, and must pass the other bits on.
        `other_answer` is the length of a preference row's other answer.
        """
        return tokens[:limit]
