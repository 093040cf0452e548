"""How findings point into stored tokens."""

from vllint.dialects.sample import Grid
from vllint.measure.row import StoredRow


def place(row: StoredRow, start: int, stop: int) -> str:
    return f"{row.sample.key}[{start}:{stop}]"


def shown(grid: Grid) -> str:
    return "x".join(map(str, grid))


def has_foreign_ids(row: StoredRow) -> bool:
    """No model was named, and the ids hold none of the guessed one's control tokens."""
    model, ids = row.context.model, row.sample.tokens
    if not model.guessed or row.markup.end or isinstance(ids, str):
        return False
    return not any((ids == token).any() for token in model.token_ids.values())
