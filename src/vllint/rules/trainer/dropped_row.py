from vllint.rules.base import TEXT_ROW, Example, Rule, chat_row
from vllint.rules.length import no_limit, reports

RULE = Rule(
    name="dropped-row",
    severity="warning",
    summary="The trainer would drop or replace a valid row without stopping",
    doc="""
    ms-swift 4.6 replaces a row over its limit by a random other row, unless `truncation_strategy` is `left` or `right`.
    verl 0.9.1 filters long prompts out under `filter_overlong_prompts`. LLaMA-Factory 0.9.5 drops a row with a role
    that the dataset's `tags` do not name, such as `system` when `system_tag` is left out. The summary does not count
    such rows as trained on.
    """,
    remedy="Raise the length limit or lower the pixel limit, unless you mean to lose these rows.",
    failing=Example((chat_row(), TEXT_ROW), "--trainer swift --max-length 128"),
    passing=Example(chat_row(), "--trainer swift --max-length 512"),
    length=reports("row"),
    chat_only=True,
    # The plain processor drops nothing, whatever the limit.
    skip=lambda context: None if context.trainer.is_plain else no_limit(context),
    depends_on="trainer",
    drops_rows=True,
)
