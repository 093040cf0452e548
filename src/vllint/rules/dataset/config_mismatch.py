from collections.abc import Iterator

from vllint.core.findings import DraftFinding
from vllint.models.model import Model
from vllint.rules.base import Example, Rule, chat_row


def check(model: Model) -> Iterator[DraftFinding]:
    if differences := model.family.disagreements(model.configs, model.token_ids):
        details = "; ".join(f"{key} is {ours}, but {owner} has {theirs}" for key, ours, theirs, owner in differences)
        key, ours, theirs, _ = differences[0]
        yield DraftFinding(f"in config.json, {details}", key, ours, theirs)


RULE = Rule(
    name="config-mismatch",
    severity="error",
    summary="config.json, the processor and the tokenizer disagree",
    doc="""
    If the patch size, the merge size or a token id differs between them, every row with media fails. The fault is
    reported once, and the rules that would repeat it on every row count as not checked. For LLaVA it covers the
    processor's `patch_size`, `num_additional_image_tokens` (the CLS token) and `vision_feature_select_strategy`, which
    cause the well-known error of 575 tokens against 576 features.
    """,
    remedy="Take config.json, the processor and the tokenizer from the same checkpoint.",
    failing=Example(chat_row(), "--model ./my-model", 'config.json has "patch_size": 14, the processor 16'),
    passing=Example(chat_row(), "--model ./my-model"),
    model=check,
    depends_on="files",
)
