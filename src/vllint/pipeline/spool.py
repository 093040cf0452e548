"""Per-row results wait on disk, so that memory does not grow with the findings.

These files are written and read by one run, in a folder that only its user can open.
"""

import marshal
import os
from collections.abc import Iterator
from typing import Any


def append(path: str, entries: list[Any]) -> None:
    """`entries` hold only built-in types."""
    if entries:
        data = marshal.dumps(entries)
        with open(path, "ab") as file:
            file.write(len(data).to_bytes(8) + data)


def read(path: str) -> Iterator[Any]:
    if os.path.exists(path):
        with open(path, "rb") as file:
            while size := file.read(8):
                yield from marshal.loads(file.read(int.from_bytes(size)))
