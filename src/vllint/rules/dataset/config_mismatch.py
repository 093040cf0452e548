from collections.abc import Iterator

from vllint.core.findings import DraftFinding
from vllint.models.model import Model
from vllint.rules.base import Example, Rule
from vllint.rules.examples import chat_row


def check(model: Model) -> Iterator[DraftFinding]:
    if found := model.family.disagreements(model.configs, model.token_ids):
        details = "; ".join(f"{key} is {ours}, but {owner} has {theirs}" for key, ours, theirs, owner in found)
        key, ours, theirs, _ = found[0]
        yield DraftFinding(f"in config.json, {details}", key, ours, theirs)


RULE = Rule(
    name="config-mismatch",
    severity="error",
    summary="config.json, the processor and the tokenizer disagree",
    doc="""
    With another patch size, merge size or token id on each side, every row with media fails. It is
    reported once, and the rules that would repeat it on every row count as not checked. For
    LLaVA it covers the processor's `patch_size`, `num_additional_image_tokens` (the CLS token) and
    `vision_feature_select_strategy`, which give the well-known 575 against 576.
    """,
    remedy="Take config.json, the processor and the tokenizer from the same checkpoint.",
    failing=Example(chat_row(), "--model ./my-model", 'config.json has "patch_size": 14, the processor 16'),
    passing=Example(chat_row(), "--model ./my-model"),
    model=check,
)
