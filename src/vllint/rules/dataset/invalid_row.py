from vllint.core.findings import DraftFinding
from vllint.data.dialects.sample import dotted
from vllint.measure.row import ChatRow, StoredRow
from vllint.measure.structure import size_of
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Results, Rule
from vllint.rules.examples import chat_row

_SURROGATE = "the text holds half of a surrogate pair, which no tokenizer takes"


def check_text(row: ChatRow) -> Results:
    if row.size is not None:
        return ()
    return [DraftFinding(_SURROGATE, dotted(one.at)) for one in row.texts if size_of(one.text) is None]


def check_stored(row: StoredRow) -> Results:
    tokens = row.sample.tokens
    if isinstance(tokens, str):
        if size_of(tokens) is None:
            yield DraftFinding(_SURROGATE, row.sample.key)
    elif tokens.item(at := tokens.argmin()) < 0:
        yield DraftFinding(f"the token id {tokens[at]} is negative", f"{row.sample.key}[{at}]", rests_on_model=True)
    elif (size := row.context.model.vocabulary_size) and tokens.item(at := tokens.argmax()) >= size:
        message = f"the token id {tokens[at]} is past the model's vocabulary of {size:,}, so the embedding lookup fails"
        remedy = "Tokenize the row with this model's tokenizer, or name the model that has the added tokens."
        yield DraftFinding(message, f"{row.sample.key}[{at}]", remedy=remedy, rests_on_model=True)


def finish(files: list[NotedFile]) -> list[Conclusion]:
    empty = DraftFinding("the file holds no rows", remedy="Check the path and the export.")
    return [Conclusion(file, empty) for file in files if not file.tally.rows]


RULE = Rule(
    name="invalid-row",
    severity="error",
    summary="The row is not UTF-8, not JSON, not a sample, or past a limit",
    doc="""
    The scan goes on with the next row. In JSON Lines, a bad line never takes the next one with it. A stored token
    id must lie inside the vocabulary of the model's config or of its tokenizer; a preset allows its largest model's.
    """,
    remedy="Correct the row, or take it out.",
    failing=Example('{"messages": [{"role": "user", "content": "Hi'),
    passing=Example(chat_row()),
    text=check_text,
    stored=check_stored,
    dataset=DatasetCheck(finish),
)
