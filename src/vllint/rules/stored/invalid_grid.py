import math

from vllint.core.findings import DraftFinding
from vllint.core.messages import counted, shown_grid
from vllint.measure.row import StoredRow
from vllint.measure.stored import has_foreign_ids
from vllint.measure.stored.pairing import is_valid_grid
from vllint.media.kinds.base import Kind
from vllint.rules.base import Example, Results, Rule, ids_row

UNPAIRED = "Tokenize the row again. A missing span means truncation, or a prompt without its marker."


def check(row: StoredRow) -> Results:
    for kind, stored in row.sample.media.items():
        key, grids = stored.grid_key, stored.grids
        if stored.malformed_grids:
            yield DraftFinding(f"{key} should be a list of [T, H, W] integers, one for each {kind}", key)
        if stored.length_key:
            yield from _check_audio_lengths(row, kind)
        if not grids:
            continue
        merge = row.context.family.merge(kind)
        invalid = [index for index, grid in enumerate(grids) if not is_valid_grid(kind, grid, merge)]
        for index in invalid:
            grid = grids[index]
            if min(grid) <= 0:
                why = "is not positive"
            elif grid[1] % merge or grid[2] % merge:
                why = f"has a side that the merge size {merge} does not divide"
            else:
                why = "must have T = 1"
            message = f"the grid {shown_grid(grid)} of {kind} {index} {why}"
            yield DraftFinding(message, f"{key}[{index}]", actual=list(grid))
        has_grids = f"{key} has {counted(len(grids), 'grid')}"
        if stored.refs and len(stored.refs) != len(grids):
            listed = len(stored.refs)
            message = f"{has_grids}, but the row lists {counted(listed, kind)}"
            yield DraftFinding(message, key, listed, len(grids))
        elif kind in row.unpaired and not row.markup.flaws:
            spans = row.unpaired[kind]
            message = f"{has_grids}, but {row.sample.key} holds {counted(spans, f'{kind} span')}"
            yield DraftFinding(message, key, spans, len(grids), UNPAIRED, rests_on_model=has_foreign_ids(row))
        if stored.pixel_rows is None or invalid:
            continue
        if stored.pixel_rows != (patches := sum(map(math.prod, grids))):
            message = f"{stored.pixel_key} has {stored.pixel_rows} rows, but the grids' T*H*W add up to {patches}"
            yield DraftFinding(message, stored.pixel_key, patches, stored.pixel_rows)


def _check_audio_lengths(row: StoredRow, kind: Kind) -> Results:
    stored = row.sample.media[kind]
    key, lengths, spans = stored.length_key, stored.lengths, row.unpaired.get(kind)
    if lengths is None:
        yield DraftFinding(f"{key} should hold {'a mask' if key.endswith('mask') else 'a length'} for each sound", key)
    elif spans not in (None, len(lengths)) and not row.markup.flaws:
        held = counted(spans or 0, "audio span")
        message = f"{key} is for {counted(len(lengths), 'sound')}, but {row.sample.key} holds {held}"
        yield DraftFinding(message, key, spans, len(lengths), UNPAIRED, rests_on_model=True)


RULE = Rule(
    name="invalid-grid",
    severity="error",
    summary="A stored grid is impossible, or the grids do not pair with the row's items",
    doc="""
    A grid, such as `image_grid_thw`, is three positive integers, with H and W divisible by the merge size. A row needs
    one for each listed file and each span, and its `pixel_values` need one row for each patch. Each audio span needs
    one stored length or mask.
    """,
    remedy="Run the processor on the row again, and store its grids as it returns them.",
    failing=Example(ids_row(image_grid_thw=[[1, 4, 4], [1, 4, 4]])),
    passing=Example(ids_row()),
    stored=check,
    needs_valid_model=True,
)
