"""What `fix` would change, as a unified diff with one hunk for each row."""

import difflib
import re
from typing import TextIO

from vllint.commands.scan.scan import Scan
from vllint.core.messages import printable
from vllint.measure.trainer.pieces import shared_start

_REPEATED = re.compile(r"(?<![\w.-])(-?\d{1,20})(?:, ?\1(?![\d.])){7,}")
_CONTEXT = 60


def write(scan: Scan, out: TextIO, *, on_terminal: bool) -> None:
    for file in scan.files:
        path = printable(file.source.path)
        header, shift = f"--- {path}\n+++ {path}\n", 0
        for row, first_line, flagged in scan.rows(file):
            if flagged.rewrite is None:
                continue
            before, after = (_lines(text) for text in (flagged.rewrite.before, flagged.rewrite.after))
            note = printable(f"row {row}: {flagged.rewrite.note}")
            for first, last, new_first, new_last in _changed_ranges(before, after):
                line = (first_line or 1) + first
                old, new = _range(line, last - first), _range(line + shift, new_last - new_first)
                out.write(f"{header}@@ -{old} +{new} @@ {note}\n")
                removed, added = before[first:last], after[new_first:new_last]
                if on_terminal and len(removed) == len(added):
                    pairs = [_shortened(*pair) for pair in zip(removed, added, strict=True)]
                    removed, added = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
                for sign, lines in (("-", removed), ("+", added)):
                    out.writelines(f"{sign}{printable(text) if on_terminal else text}\n" for text in lines)
                header = ""
                shift += len(added) - len(removed)


def _shortened(old: str, new: str) -> tuple[str, str]:
    """Shorten a changed line for a terminal: a repeated value becomes a count, and the unchanged ends are cut."""
    old, new = (_REPEATED.sub(lambda match: f"{match[1]} x{match[0].count(',') + 1}", line) for line in (old, new))
    start = max(shared_start(old, new) - _CONTEXT, 0)
    end = max(shared_start(old[start:][::-1], new[start:][::-1]) - _CONTEXT, 0)
    before, after = ("..." if cut else "" for cut in (start, end))
    return before + old[start : len(old) - end] + after, before + new[start : len(new) - end] + after


def _lines(text: bytes) -> list[str]:
    return text.decode(errors="replace").removesuffix("\n").split("\n")


def _range(line: int, count: int) -> str:
    return f"{line}" if count == 1 else f"{line if count else line - 1},{count}"


def _changed_ranges(before: list[str], after: list[str]) -> list[tuple[int, int, int, int]]:
    if len(before) > 2000:  # matching is quadratic on an indented list of one repeated id
        return [(0, len(before), 0, len(after))]
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    return [(a, b, c, d) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
