from vllint.dialects.sample import dotted
from vllint.measure.conversation import texts
from vllint.measure.measurement import ChatRow, StoredRow
from vllint.measure.prompt import is_encodable
from vllint.rules.base import Example, Problem, Results, Rule
from vllint.rules.examples import chat_row

_SURROGATE = "the text holds half of a surrogate pair, which no tokenizer takes"


def check_chat(row: ChatRow) -> Results:
    for text, at in texts(row):
        if not text.isascii() and not is_encodable(text):
            yield Problem(_SURROGATE, dotted(at))


def check_stored(row: StoredRow) -> Results:
    tokens = row.sample.tokens
    if isinstance(tokens, str):
        if not tokens.isascii() and not is_encodable(tokens):
            yield Problem(_SURROGATE, row.sample.key)
    elif tokens.min() < 0:
        at = int(tokens.argmin())
        yield Problem(f"the token id {tokens[at]} is negative", f"{row.sample.key}[{at}]", by_model=True)


RULE = Rule(
    name="invalid-row",
    severity="error",
    summary="The row is not UTF-8, not JSON, not a sample, or past a limit",
    doc="The scan goes on with the next row. In JSON Lines, a bad line never takes the next one with it.",
    remedy="Correct the row, or take it out.",
    failing=Example('{"messages": [{"role": "user", "content": "Hi'),
    passing=Example(chat_row()),
    chat=check_chat,
    stored=check_stored,
)
