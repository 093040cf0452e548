import re
from collections.abc import Iterator

from vllint.core.findings import DraftFinding
from vllint.core.messages import quoted
from vllint.data.dialects.sample import KeyPath, Text, dotted, value_at, with_value
from vllint.measure.row import ChatRow
from vllint.rules.base import DeclinedError, Edit, Example, Repair, Results, Rule, chat_row
from vllint.rules.repairs.markers import without_slots

# Each starts with a plain <, which makes the search many times as quick.
FOREIGN = re.compile(
    r"<(?:img><)?IMG_CONTEXT>(?:<IMG_CONTEXT>)*(?:</img>)?"  # InternVL
    r"|<img>[^<>\n]{1,300}\.(?i:jpe?g|png|webp|bmp|gif)</img>"  # Qwen-VL
    r"|<(?:\|vision_start\|><)?\|image_pad\|>(?:<\|image_pad\|>)*(?:<\|vision_end\|>)?"  # Qwen2-VL and later
    r"|<start_of_image>|<image_soft_token>"  # Gemma
    r"|<\|image(?:_\d{1,2})?\|>|<\|(?:begin|end)_of_image\|>|<\|media_pad\|>"  # Llama, Phi, GLM, Kimi
    r"|<image_placeholder>|<ImageHere>|<im_patch>|<fake_token_around_image>"  # DeepSeek, MiniGPT, LLaVA, Idefics
)


def _foreign_markers(texts: list[Text], row: ChatRow) -> Iterator[tuple[str, KeyPath]]:
    """The first one in each text, with the text's key path. The model's own tokens are left to `control-token`."""
    for text in texts:
        for match in FOREIGN.finditer(text.text):
            if not any(token in match[0] for token in row.context.family.tokens.named):
                yield match[0], text.at
                break


def check(row: ChatRow) -> Results:
    if FOREIGN.search(row.text):
        for marker, at in _foreign_markers(row.texts, row):
            message = f"{quoted(marker, 60)} is another model's marker, and is trained on as plain text"
            yield DraftFinding(message, dotted(at))


def repair(row: ChatRow) -> Edit:
    written, read = row.own.written, {(slot.at, slot.offset) for _, slot in row.sample.slots}
    unread = [slot for _, slot in written.slots if slot.offset is not None and (slot.at, slot.offset) not in read]
    changed = without_slots(written, unread)
    for at in dict.fromkeys(at for _, at in _foreign_markers(written.texts, row)):
        if at == ("tools",):
            raise DeclinedError("the marker is in a tool's definition")
        text = value_at(changed, at)
        # It stands for the trainer's marker, if a listed image lacks one.
        lacking = sum(ref.kind == "image" for ref in row.sample.spare) if changed is written.row else 0
        changed = with_value(changed, at, _without_foreign(text, row.sample.markers["image"], lacking))
    if changed is written.row:
        raise DeclinedError("")
    return Edit(changed, "foreign markers taken out")


def _without_foreign(text: str, marker: str, lacking: int) -> str:
    """The text without foreign markers. The first `lacking` become `marker`, which may look foreign itself."""

    def replacement(match: re.Match[str]) -> str:
        nonlocal lacking
        if match[0] == marker:
            return marker
        if lacking:
            lacking -= 1
            return marker
        if match[0].startswith("<img>") and "<IMG_CONTEXT>" not in match[0]:
            raise DeclinedError("the marker holds an image's path, which would be lost")
        return ""

    return FOREIGN.sub(replacement, text)


RULE = Rule(
    name="foreign-marker",
    severity="warning",
    summary="Another model's or trainer's marker would be trained on as plain text",
    doc="""
    Markers such as `<IMG_CONTEXT>`, `<start_of_image>` and `<|image_1|>` mean nothing to this model. Even `<image>` is
    plain text under TRL, in a system turn under LLaMA-Factory, outside human turns under qwen-vl-finetune, and in a row
    with no media under verl.
    """,
    remedy="Take the marker out, or write the one that this trainer reads.",
    repair=Repair(repair, "unsafe", step=6),
    failing=Example(chat_row(), "--trainer trl"),
    passing=Example(chat_row("What is it?"), "--trainer trl"),
    text=check,
    triggers=("<",),
    depends_on="prompt",
)
