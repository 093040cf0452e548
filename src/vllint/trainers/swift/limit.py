"""What ms-swift does with a long row."""

import re

from vllint.core.findings import Failure
from vllint.data.dialects.sample import ChatSample
from vllint.measure.trainer.limit import LengthLimit
from vllint.measure.trainer.loader import OnFailure
from vllint.measure.trainer.token_flags import DELIMITER, PAD, TRAINED, any_with
from vllint.trainers.swift.setup import SwiftSetup

_SPARED = {
    "pads": re.compile(b"(%s+)" % any_with(PAD)),
    "start": re.compile(b"(%s)(?=%s)" % (any_with(DELIMITER), any_with(PAD))),
    "both": re.compile(b"(%s?%s+)" % (any_with(DELIMITER), any_with(PAD))),
}


class SwiftLimit(SwiftSetup, LengthLimit):
    """What ms-swift does with a long row."""

    def of_model(self) -> int | None:
        config = self.model.configs.model
        parts = (part for part in (config, config.get("text_config")) if isinstance(part, dict))
        stated = (part.get("max_position_embeddings") for part in parts)
        return next((limit for limit in stated if type(limit) is int and limit > 0), None)

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes | Failure:
        side = self.options.truncation_strategy
        if side == "delete":
            return (
                Failure("raises", "raises") if self.options.strict else Failure("drops", OnFailure.TAKES_RANDOM.value)
            )
        if sample.refs and self.template and self.template.kind.fails_to_cut:
            return Failure("raises", "raises IndexError as it cuts the row")
        # What is spared stays even past the limit. Most templates spare the pads, and take delimiters for text.
        spared = _SPARED[self.template.kind.spares if self.template else "pads"]
        parts, kept = spared.split(tokens), bytearray()
        room = limit - sum(map(len, parts[1::2]))
        for index, stretch in enumerate(parts if side == "right" else [part[::-1] for part in parts[::-1]]):
            kept += stretch if index % 2 else stretch[: max(room, 0)]
            room -= 0 if index % 2 else len(stretch)
        if side == "left":
            kept.reverse()
        kept[0] &= ~TRAINED
        return bytes(kept)
