from collections.abc import Iterator

from vllint.core.findings import DraftFinding
from vllint.models.model import Model
from vllint.rules.base import Example, Rule, chat_row


def check(model: Model) -> Iterator[DraftFinding]:
    family, tokens = model.family, model.family.tokens
    needed = [tokens.start, tokens.end, tokens.image]
    if "video" in family.grid_kinds:  # only then is the video pad sure to be in every checkpoint's vocabulary
        needed.append(tokens.video)
    if family.audio_encoder:
        needed += [tokens.audio, tokens.audio_start, tokens.audio_end]
    if model.tokenizer and (split := [token for token in needed if token and not model.tokenizer.is_one_token(token)]):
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
    depends_on="prompt",
)
