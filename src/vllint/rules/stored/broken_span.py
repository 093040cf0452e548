from vllint.core.findings import DraftFinding, Unchecked
from vllint.core.messages import counted
from vllint.measure.row import StoredRow
from vllint.measure.spans import Flaw
from vllint.measure.stored import find_marks, place
from vllint.rules.base import END, PAD, START, Example, Results, Rule, ids_row

_TRUNCATED = "Tokenize the row again with a higher length limit or a lower max_pixels."
_STRAY = "Take the token out of the text. In RL, keep the policy from sampling vision tokens."
_REMEDIES = {"cut": _TRUNCATED, "stray": _STRAY}


def check(row: StoredRow) -> Results:
    if row.opaque:
        yield Unchecked(row.opaque)
    for flaw in row.markup.flaws:
        remedy = _REMEDIES.get(flaw.shape)
        actual = flaw.size if flaw.shape == "frames" else None
        yield DraftFinding(describe(flaw, row), place(row, flaw.start, flaw.stop), flaw.expected, actual, remedy)
    response = row.sample.response
    if response is not None and (marks := find_marks(response, row.context.model)):
        token = getattr(row.context.family.tokens, marks[0].role)
        field = f"{row.sample.response_key}[{marks[0].start}:{marks[0].stop}]"
        yield DraftFinding(f"the response holds {token}, outside any span", field, remedy=_STRAY)


def describe(flaw: Flaw, row: StoredRow) -> str:
    tokens = row.context.family.tokens
    token = getattr(tokens, flaw.role)
    start, end = tokens.delimiters(flaw.role.partition("_")[0])
    end = end or "the image's last placeholder"
    run = f"a run of {counted(flaw.size, token + ' token')}"
    return {
        "cut": f"the row ends in {token if flaw.role.endswith('start') else run}, before {end}: it was truncated",
        "unclosed": f"{run} has no {end} after it",
        "unopened": f"{run} has no {start} before it",
        "interrupted": f"other tokens stand among the {counted(flaw.size, 'placeholder')} of one span",
        "stray": f"{token if flaw.size == 1 else run} stands outside any span",
        "delimiter": f"{token} belongs to no run of placeholders",
        "frames": f"a video has {counted(flaw.size, 'run')} of placeholders, but its grid has T = {flaw.expected} "
        "and this model needs a run for each",
    }[flaw.shape]


RULE = Rule(
    name="broken-span",
    severity="error",
    summary="A span is cut or lacks a delimiter, or a pad token stands outside any span",
    doc="""
    A span is one item's placeholders with the two delimiters round them, such as `<|vision_start|>` and
    `<|vision_end|>`. A Qwen3-VL video needs one span for each T of its grid. Truncation cuts spans, and RL rollouts
    bring stray placeholders. `fix` repairs neither, since what was lost can't be known. For a model with no delimiters,
    a short run at the very end of a row counts as cut.
    """,
    remedy="Tokenize the row again from its source.",
    failing=Example(ids_row(input_ids=[START, PAD, PAD, PAD])),
    passing=Example(ids_row(input_ids=[START, PAD, PAD, PAD, PAD, END])),
    stored=check,
    needs_valid_model=True,
)
