"""Find text and token ids that no model takes. The linter also reports unparsable rows under this rule."""

from vllint.core.findings import DraftFinding
from vllint.data.dialects.sample import dotted
from vllint.measure.row import ChatRow, StoredRow
from vllint.measure.structure import size_of
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Results, Rule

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
    A row is invalid if it can't be parsed, is in no form that vllint knows, or is larger than `--max-row-bytes`. The
    scan goes on with the next row; in JSON Lines, a bad line never spoils the next one. A stored token id must lie
    inside the vocabulary of the model's config or of its tokenizer; a preset allows its largest model's.
    """,
    remedy="Correct the row, or take it out.",
    failing=Example('{"messages": [{"role": "user", "content": "Hi'),
    text=check_text,
    stored=check_stored,
    dataset=DatasetCheck(finish),
    depends_on="parsing",
)
