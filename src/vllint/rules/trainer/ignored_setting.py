from vllint.core.findings import DraftFinding, Unchecked
from vllint.measure.length import exact_length, length_past
from vllint.measure.pack import PackedRow
from vllint.rules.base import Example, Results, Rule, chat_row


def check_pack(row: PackedRow) -> Results:
    """Compare a pack with the user's own limit. A trainer's default says nothing about the size of packs."""
    limit = row.context.settings.max_length
    if limit is None or (isinstance(exact := exact_length(row), int) and exact <= limit):
        return
    length = length_past(row, limit)
    if isinstance(length, Unchecked):
        yield length
    elif length and length.total.low <= limit:
        yield Unchecked("a preset has no vocabulary, and the pack is near the limit; name a model folder or Hub id")
    elif length:
        tokens = f"{length.total.low:,}{' or more' if length.total.exact is None else ''} tokens"
        message = f"the pack has {tokens}, but qwen-vl-finetune cuts no pack, so the limit of {limit:,} does nothing"
        yield DraftFinding(message, None, limit, length.total.low, "Pack fewer rows together, if it must fit.")


RULE = Rule(
    name="ignored-setting",
    severity="warning",
    summary="A setting does nothing in this trainer or version",
    doc="""
    vllint counts the rows as training would, without the setting. Known cases: `max_pixels` without `min_pixels` for
    Qwen3-VL in transformers 4.57; a frame limit for a processor that keeps every frame; qwen-vl-finetune's pixel limits
    from transformers 5.4 on; `MAX_PIXELS` in the environment under qwen-vl-utils 0.0.14 and verl; an ms-swift
    `VIDEO_MAX_PIXELS` under its minimum; a part's own `max_pixels` under TRL; a column that LLaMA-Factory's
    dataset_info.json does not map; and the length limit for a longer pack, since qwen-vl-finetune cuts no pack.
    """,
    remedy="Take the setting out, or set it where the trainer reads it.",
    failing=Example(chat_row(), "--transformers 4.57 --max-pixels 100000"),
    passing=Example(chat_row(), "--transformers 4.57 --max-pixels 100000 --min-pixels 4096"),
    pack=check_pack,
    setup=lambda context: context.trainer.ignored_settings(),
)
