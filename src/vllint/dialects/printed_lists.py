"""Lists as Python or NumPy print them, which is how pandas and `datasets` put them into a CSV."""

import ast
import re
import warnings
from typing import Any

_LONGEST = 2**20  # Python's parser needs about a hundred times its input in memory
_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|array\(|,\s*dtype=[\w<']+\)|[\w.+-]+|\S""")


def parse_printed(text: str) -> Any:
    """None if it is not one. Only literals are read: nothing in it is run."""
    if len(text) > _LONGEST:
        return None
    pieces: list[str] = []
    for piece in _PIECE.findall(text):
        if piece == "...":
            return None  # NumPy left the middle out
        piece = "(" if piece == "array(" else ")" if "dtype=" in piece and piece[0] == "," else piece
        # NumPy leaves the commas out.
        if pieces and pieces[-1] not in ("[", "{", "(", ",", ":") and piece not in ("]", "}", ")", ",", ":"):
            pieces.append(",")
        pieces.append(piece)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval("".join(pieces))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list | dict) else None
