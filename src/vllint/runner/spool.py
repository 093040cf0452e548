"""Per-row results wait on disk, so that memory does not grow with the rows.

These files are written and read by one run, in a folder that only its user can open.
"""

import os
import pickle
from collections.abc import Iterator
from typing import Any


def append(path: str, entries: list[Any]) -> None:
    with open(path, "ab") as file:
        pickle.dump(entries, file, pickle.HIGHEST_PROTOCOL)


def read(path: str) -> Iterator[Any]:
    if os.path.exists(path):
        with open(path, "rb") as file:
            while file.peek(1):
                yield from pickle.load(file)
