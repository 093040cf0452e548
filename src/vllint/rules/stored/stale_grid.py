import math

from vllint.core.findings import DraftFinding, Unchecked
from vllint.core.messages import shown_grid
from vllint.measure.length import in_items
from vllint.measure.row import Item, StoredRow
from vllint.measure.stored.audio import is_stale_audio
from vllint.measure.stored.drift import is_unrotated, pixels_match
from vllint.measure.stored.pairing import is_valid_grid
from vllint.rules.base import FOUR_TOKENS, Example, Results, Rule, ids_row


def check(row: StoredRow) -> Results:
    for item in row.items:
        if item.frames is not None:
            yield from _check_audio(row, item)
        if item.grid is None or (item.layout and item.layout.grid == item.grid):
            continue
        stored, merge = row.sample.media[item.kind], row.context.family.merge(item.kind)
        if item.layout is None or item.layout.grid is None or item.info is None:
            obstacle = in_items([item])
            yield Unchecked(obstacle.reason if obstacle else "this model has no grids")
        elif is_valid_grid(item.kind, item.grid, merge):
            note = ""
            if pixels_match(stored):
                note = f"; the stored {stored.pixel_key} match the grid"
            elif is_unrotated(item):
                note = "; the grid ignores the file's rotation"
            message = (
                f"{item.label} has the stored grid {shown_grid(item.grid)} "
                f"({math.prod(item.grid) // merge**2} tokens), but the {item.info.width}x{item.info.height} file "
                f"gives {shown_grid(item.layout.grid)} ({item.layout.tokens} tokens){note}"
            )
            finding = DraftFinding(message, f"{stored.grid_key}[{item.index}]", list(item.layout.grid), list(item.grid))
            yield finding._replace(warning=bool(note), rests_on_model=True, explained_by="sizes")


def _check_audio(row: StoredRow, item: Item) -> Results:
    stored = row.sample.media[item.kind]
    if item.layout is None or item.info is None:
        if obstacle := in_items([item]):
            yield obstacle
    elif is_stale_audio(row, item):
        of_file = f"the file of {item.info.seconds:.2f} s gives {item.layout.frames}"
        message = f"{item.label} has {item.frames} stored frames, but {of_file}"
        field, has_features = f"{stored.length_key}[{item.index}]", stored.pixel_rows is not None
        yield DraftFinding(message, field, item.layout.frames, item.frames, warning=has_features, rests_on_model=True)


RULE = Rule(
    name="stale-grid",
    severity="error",
    summary="The stored grid is not what the media file gives under these settings",
    doc="""
    The file was replaced, or the row was tokenized under other pixel limits. It is only a warning if the row stores
    pixel values that match the grid, since training then never opens the file, or if the grid merely ignores the file's
    rotation. For audio, the stored number of frames is checked in the same way, with `input_features` in place of pixel
    values.
    """,
    remedy="Tokenize the row again, or pass the pixel and frame settings that training uses.",
    failing=Example(ids_row(images=["448x512.png"]), FOUR_TOKENS),
    passing=Example(ids_row(images=["64x64.png"]), FOUR_TOKENS),
    stored=check,
    needs_valid_model=True,
    compares_counts=True,
)
