from collections.abc import Iterator

from vllint.core.findings import DraftFinding
from vllint.models.model import Model
from vllint.rules.base import Example, Rule
from vllint.rules.examples import chat_row


def check(model: Model) -> Iterator[DraftFinding]:
    if model.tokenizer is not None:
        # Only a video pad that vllint lays out is sure to be in every checkpoint's vocabulary.
        family = model.family
        needed = [
            *family.tokens[: 4 if "video" in family.grid_kinds else 3],
            *(family.tokens[4:] if family.audio_encoder else ()),
        ]
        split = [token for token in needed if token and not model.tokenizer.is_one_token(token)]
        if split:
            yield DraftFinding(f"this tokenizer splits {', '.join(split)} into ordinary text tokens", expected=1)


RULE = Rule(
    name="split-special-token",
    severity="error",
    summary="A placeholder or delimiter is not one token in this tokenizer",
    doc="""
    No row can then hold the right number of placeholders. It is reported once, and the rules that would
    repeat it on every row count as not checked.
    """,
    remedy="Use the tokenizer that came with the model, and leave split_special_tokens off.",
    failing=Example(chat_row(), "--model ./my-model", 'tokenizer_config.json has "split_special_tokens": true'),
    passing=Example(chat_row(), "--model ./my-model"),
    model=check,
)
