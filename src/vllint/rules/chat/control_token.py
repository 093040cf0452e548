import re

from vllint.core.findings import DraftFinding
from vllint.data.dialects.sample import dotted, value_at, with_value
from vllint.measure.prompt import any_of, literal_tokens
from vllint.measure.row import ChatRow
from vllint.media.kinds import KINDS
from vllint.rules.base import DeclinedError, Edit, Example, Repair, Results, Rule, chat_row

_MOST_NESTING = 8  # of tokens that form anew when one inside them is taken out


def check(row: ChatRow) -> Results:
    family = row.context.family
    controls = (*family.tokens.named, *family.turn_tokens)
    if not any_of(controls).search(row.text):
        return
    for at, tokens in literal_tokens(row.texts, controls).items():
        if vision := [token for token in dict.fromkeys(tokens) if token in family.tokens]:
            message = f"the text holds {', '.join(vision)}, which only the processor may write"
            yield DraftFinding(message, dotted(at), effect=None if set(vision) & set(row.context.pads) else "corrupts")
        else:
            message = f"the text holds {', '.join(dict.fromkeys(tokens))}, which the model reads as a turn's edge"
            yield DraftFinding(message, dotted(at), warning=True)


def repair(row: ChatRow) -> Edit:
    family = row.context.family
    tokens = (*family.tokens.named, *family.turn_tokens)
    changed = row.own.written.row
    for at in literal_tokens(row.own.written.texts, tokens):
        if at == ("tools",):
            raise DeclinedError("the token is in a tool's definition")
        text = value_at(changed, at)
        # A span written out by hand stands for a marker, if a listed file lacks one.
        for kind in KINDS:
            if family.pad(kind) and (lacking := sum(ref.kind == kind for ref in row.own.written.spare)):
                start, end = map(re.escape, family.tokens.delimiters(kind))
                span = f"(?:{start})?(?:{re.escape(family.pad(kind))})+(?:{end})?"
                text = row.sample.markers[kind].join(re.split(span, text, maxsplit=lacking))
        for _ in range(_MOST_NESTING):
            text = any_of(tokens).sub("", text)
        changed = with_value(changed, at, text)
    if changed is row.own.written.row:
        raise DeclinedError("")
    return Edit(changed, "control tokens taken out")


RULE = Rule(
    name="control-token",
    severity="error",
    summary="A media pad or delimiter is written out in the text",
    doc="""
    The tokenizer turns text such as `<|image_pad|>` into the control token itself, so the row has a placeholder with no
    image behind it. Turn delimiters such as `<|im_end|>` are a warning. Grounding, tool and think tokens belong in
    text, and are never reported.
    """,
    remedy="Take the token out of the text; mark media with <image>, <video> or <audio>.",
    repair=Repair(repair, "unsafe", step=5),
    failing=Example(chat_row(answer="It says <|image_pad|>.")),
    passing=Example(chat_row(answer="<|object_ref_start|>A cat<|object_ref_end|>")),
    text=check,
    triggers=("<", "["),
    depends_on="prompt",
)
