from vllint.dialects.token_columns import trained_positions
from vllint.measure.measurement import StoredRow
from vllint.rules.base import Example, Problem, Results, Rule, Unchecked
from vllint.rules.examples import TURN_END, ids_row
from vllint.wording import counted


def check(row: StoredRow) -> Results:
    if row.opaque:
        yield Unchecked(row.opaque)
    spans = row.markup.spans
    trained = trained_positions(row.sample) if spans else None
    if trained is None or not len(trained) or trained.item(0) >= spans[-1].stop:
        return
    edges = trained.searchsorted([edge for span in spans for edge in (span.start, span.stop)]).tolist()
    hit = [
        (span, stop - start) for span, start, stop in zip(spans, edges[::2], edges[1::2], strict=True) if stop > start
    ]
    if hit:
        total, first = sum(count for _, count in hit), hit[0][0]
        key = "labels" if "labels" in row.sample.row else row.sample.key
        yield Problem(
            f"loss is taken on {counted(total, 'placeholder token')}", f"{key}[{first.start}:{first.stop}]", 0, total
        )


RULE = Rule(
    name="labelled-placeholder",
    severity="warning",
    summary="Loss is taken on a pad token",
    doc="The model is taught to write placeholders, and they swamp the loss on the answer.",
    remedy="Set the labels of placeholder tokens to -100.",
    fix="unsafe",
    failing=Example(ids_row(labels=ids_row()["input_ids"])),
    passing=Example(ids_row(labels=[-100] * 6 + [32, TURN_END])),
    stored=check,
    needs_sound_model=True,
)
