"""Declare the rule under which `dry-run` reports tokens that differ from the installed trainer's."""

from vllint.rules.base import Example, Rule, chat_row

RULE = Rule(
    name="count-mismatch",
    severity="error",
    summary="The installed trainer's tokens differ from vllint's count",
    doc="""
    Only `vllint dry-run` reports it. `expected` is the installed trainer's number of tokens, placeholders or trained
    tokens after truncation, and `actual` is vllint's. The message decodes the first tokens that differ. The row may be
    valid, but a scan's findings on length don't hold for this trainer.
    """,
    remedy="Give vllint the settings and the transformers version that training uses; or look at your template.",
    failing=Example(chat_row(), "--trainer llamafactory", "a fork's template adds a line to the system prompt"),
    passing=Example(chat_row(), "--trainer llamafactory"),
    needs_trainer=True,
)
