"""Bytes to records and back. A file's form is told from its content, not its suffix."""

import os
import re
import stat
from collections.abc import Callable

from vllint.errors import VllintError
from vllint.sources import json_text
from vllint.sources.base import Source
from vllint.sources.json_values import JsonValues
from vllint.sources.jsonl import JsonLines
from vllint.sources.text_file import BOM, CHUNK, TextFile, detect_encoding

_NOT_JSON = {
    b"PAR1": "is a Parquet file",
    b"ARROW1": "is an Arrow file",
    b"\xff\xff\xff\xff": "is an Arrow file",
    b"\x1f\x8b": "is compressed with gzip",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd",
    b"PK\x03\x04": "is a zip archive",
}
_LFS_POINTER = b"version https://git-lfs"


def _array(file: TextFile, lines: list[bytes]) -> Source | None:
    if not lines[0].lstrip().startswith(b"["):
        return None
    if len(lines) > 1 and _is_object(lines[1]):
        opens_rows = re.match(rb"\s*\[\s*(\{|$)", lines[0])
        if not opens_rows or json_text.parse(lines[0])[1] is None:
            return None  # JSON Lines that begin with a bad row
    return JsonValues(file, in_array=True)


def _object_sequence(file: TextFile, lines: list[bytes]) -> Source | None:
    first = lines[0].strip()
    if not first.startswith(b"{"):
        return None
    if len(lines) == 1:
        spread = re.search(rb"\}\r+\{", first) is not None  # lines that end in a bare carriage return
    else:
        spread = lines[1][:1] in b' \t"' and not _is_object(first) and not _is_object(lines[1])
    return JsonValues(file, in_array=False) if spread else None


# Tried in order on a file's first lines; what none of them claims is JSON Lines.
FORMS: tuple[Callable[[TextFile, list[bytes]], Source | None], ...] = (_array, _object_sequence)


def open_source(path: str) -> Source:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            what = "is a folder" if stat.S_ISDIR(status.st_mode) else "is not a regular file"
            raise VllintError(f"{path} {what}; give JSON or JSONL files")
        with open(path, "rb") as stream:
            head = stream.read(len(_LFS_POINTER))
        _refuse_other_formats(path, head)
        file = TextFile(path, status.st_size, detect_encoding(head))
        with file.open() as text:
            head = text.read(CHUNK).removeprefix(BOM)
    except OSError as error:
        raise VllintError(f"can't read {path}: {error.strerror}") from error
    lines = [line.group() for line, _ in zip(re.finditer(rb"(?m)^[ \t\r]*+\S.*", head), range(2), strict=False)]
    claimed = (form(file, lines) for form in FORMS) if lines else ()
    return next(filter(None, claimed), JsonLines(file))


def _refuse_other_formats(path: str, head: bytes) -> None:
    if head == _LFS_POINTER:
        raise VllintError(f"{path} is a Git LFS pointer, not the dataset; run `git lfs pull`")
    for magic, what in _NOT_JSON.items():
        if head.startswith(magic):
            raise VllintError(f"{path} {what}; vllint reads JSON and JSONL")


def _is_object(line: bytes) -> bool:
    return isinstance(json_text.parse(line)[0], dict)
