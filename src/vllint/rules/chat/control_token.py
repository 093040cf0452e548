from vllint.dialects.sample import dotted
from vllint.measure.conversation import literal_tokens
from vllint.measure.measurement import ChatRow
from vllint.rules.base import Example, Problem, Results, Rule
from vllint.rules.examples import chat_row


def check(row: ChatRow) -> Results:
    family = row.context.model.family
    for at, tokens in literal_tokens(row, (*family.tokens.named, *family.turn_tokens)).items():
        if vision := [token for token in dict.fromkeys(tokens) if token in family.tokens]:
            yield Problem(f"the text holds {', '.join(vision)}, which only the processor may write", dotted(at))
        else:
            listed = ", ".join(dict.fromkeys(tokens))
            yield Problem(f"the text holds {listed}, which the model reads as a turn's edge", dotted(at), warning=True)


RULE = Rule(
    name="control-token",
    severity="error",
    summary="A media pad or vision delimiter is written out in the text",
    doc="""
    The tokenizer turns it into the real control token, and the row then has a placeholder with no
    features. Turn delimiters such as `<|im_end|>` are a warning. Grounding, tool and think tokens
    belong in text, and are never reported.
    """,
    remedy="Take the token out of the text; mark media with <image> or <video>.",
    fix="unsafe",
    failing=Example(chat_row(answer="It says <|image_pad|>.")),
    passing=Example(chat_row(answer="<|object_ref_start|>A cat<|object_ref_end|>")),
    chat=check,
)
