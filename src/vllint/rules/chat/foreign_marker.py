import re
from collections.abc import Callable, Iterator

from vllint.dialects.sample import KeyPath, dotted
from vllint.measure.conversation import texts
from vllint.measure.measurement import ChatRow
from vllint.rules.base import Example, Problem, Results, Rule
from vllint.rules.examples import chat_row
from vllint.wording import quoted

FOREIGN = re.compile(
    r"(?:<img>)?(?:<IMG_CONTEXT>)+(?:</img>)?"  # InternVL
    r"|<img>[^<>\n]{1,300}\.(?i:jpe?g|png|webp|bmp|gif)</img>"  # Qwen-VL
    r"|(?:<\|vision_start\|>)?(?:<\|image_pad\|>)+(?:<\|vision_end\|>)?"  # Qwen2-VL and later
    r"|<start_of_image>|<image_soft_token>"  # Gemma
    r"|<\|image(?:_\d{1,2})?\|>|<\|(?:begin|end)_of_image\|>|<\|media_pad\|>"  # Llama, Phi, GLM, Kimi
    r"|<image_placeholder>|<ImageHere>|<im_patch>|<fake_token_around_image>"  # DeepSeek, MiniGPT, LLaVA, Idefics
)


def foreign_markers(row: ChatRow) -> Iterator[tuple[str, KeyPath]]:
    for text, at in texts(row):
        if "<" in text and (match := next(filter(is_foreign(row), FOREIGN.finditer(text)), None)):
            yield match[0], at


def is_foreign(row: ChatRow) -> Callable[[re.Match[str]], bool]:
    """The model's own tokens are for `control-token`."""
    return lambda match: not any(token in match[0] for token in row.context.model.family.tokens.named)


def check(row: ChatRow) -> Results:
    for marker, at in foreign_markers(row):
        yield Problem(f"{quoted(marker, 60)} is another model's marker, and is trained on as plain text", dotted(at))


RULE = Rule(
    name="foreign-marker",
    severity="warning",
    summary="Another model's or trainer's marker would be trained on as plain text",
    doc="""
    Markers such as `<IMG_CONTEXT>`, `<start_of_image>` and `<|image_1|>` mean nothing to this model. Nor
    does `<image>` under TRL, in a system turn under LLaMA-Factory, outside human turns under
    qwen-vl-finetune, or in a row with no media under verl.
    """,
    remedy="Take the marker out, or write the one that this trainer reads.",
    fix="unsafe",
    failing=Example(chat_row(), "--trainer trl"),
    passing=Example(chat_row("What is it?"), "--trainer trl"),
    chat=check,
)
