"""Small helpers for the text of messages."""

from collections.abc import Iterable, Sequence

from vllint.core.secrets import without_requests, without_secrets


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def quoted(text: str, limit: int = 160) -> str:
    """Quote text from the data, cut to a readable length, with control characters spelled out."""
    text = without_secrets(text)  # first, since half a URL can't be told for one
    return repr(text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}")


def printable(text: str) -> str:
    """Make text safe to print: no secrets, no terminal escapes, and no ##[command] for a CI runner."""
    text = without_secrets(text).replace("##[", "## [").replace("##vso[", "## vso[")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return without_requests(lines[0])[:240] if lines else type(error).__name__


def suggestion(name: str, known: Iterable[str], closeness: float = 0.6) -> str:
    import difflib

    close = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=closeness)
    return f" (did you mean {close[0]}?)" if close else ""


def location(path: str, row: int | None, line: int | None) -> str:
    """A place as reports show it: path:line, or path[row] in a file that has no lines."""
    if path.lstrip().startswith("::"):  # at the start of a line, GitHub takes that for a command
        path = "./" + path
    if line is not None:
        return printable(f"{path}:{line}")
    return printable(path if row is None else f"{path}[{row}]")


def row_name(row: int, own_id: str | int | None) -> str:
    shown = quoted(own_id, 60) if isinstance(own_id, str) else own_id
    return f"row {row}" if own_id is None else f"row {row} (id {shown})"


def shown_grid(grid: Iterable[int]) -> str:
    return "x".join(map(str, grid))


def abridged(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names if len(names) <= most else [*names[:most], "..."])
