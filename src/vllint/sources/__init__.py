"""Bytes to records and back. A file's form is told from its content, not its suffix."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from vllint import storage
from vllint.errors import VllintError
from vllint.sources import json_text
from vllint.sources.base import Source
from vllint.sources.delimited import DELIMITERS, Delimited
from vllint.sources.json_scanner import Scanner
from vllint.sources.json_values import JsonValues, members
from vllint.sources.jsonl import JsonLines
from vllint.sources.packing import BOM, CHUNK, PackedFile, detect_compression, detect_encoding

# Enough of the dialects' keys to tell a row from a wrapper round rows, and a header from a title.
ROW_KEYS = frozenset(
    ("messages", "conversations", "conversation", "input_ids", "instruction", "query", "prompt", "chosen", "question",
     "caption", "text", "image", "images", "video", "videos", "image_path", "video_path", "file_name")
)  # fmt: skip
_NOT_READ = {
    b"version https://git-lfs": "is a Git LFS pointer, not the dataset; run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\x80\x02": "is a pickle, which vllint never loads",
    b"\x80\x03": "is a pickle, which vllint never loads",
    b"\x80\x04": "is a pickle, which vllint never loads",
    b"\x80\x05": "is a pickle, which vllint never loads",
    b"\xfd7zXZ": "is compressed with xz; vllint reads gzip and zstd",
    b"BZh9": "is compressed with bzip2; vllint reads gzip and zstd",
}
_HEADER_LINES = 12
_JSON_LINE = re.compile(rb'(?m)^(\{"|\[\{|[\[{]\s*$)')
_HEADINGS = ROW_KEYS | {"answer", "response", "completion", "input", "output", "system", "width", "height"}


class Head(NamedTuple):
    file: PackedFile
    data: bytes  # unpacked, as UTF-8, without a byte order mark
    lines: list[bytes]  # the first two that are not blank


def _columnar(head: Head) -> Source | None:
    is_parquet = head.data.startswith(b"PAR1")
    if not is_parquet and not head.data.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return None
    if head.file.compression is not None:
        raise VllintError(f"{head.file.path} is a table inside {head.file.compression}; unpack it first")
    from vllint.sources.arrow_ipc import ArrowFile
    from vllint.sources.parquet import Parquet

    return (Parquet if is_parquet else ArrowFile)(**vars(head.file))


def _tar(head: Head) -> Source | None:
    if head.data[257:262] != b"ustar" or b"\0" not in head.data[:257]:
        return None
    from vllint.sources.webdataset import WebDataset

    return WebDataset(**vars(head.file))


def _array(head: Head) -> Source | None:
    lines = head.lines
    if len(lines) > 1 and lines[0].startswith((b"```", b"//", b"#")) and lines[1].strip() == b"[":
        raise VllintError(f"{head.file.path} has a comment or a code fence before its JSON array; delete that line")
    if not lines[0].lstrip().startswith(b"["):
        return None
    if len(lines) > 1 and _is_object(lines[1]):
        opens_rows = re.match(rb"\s*\[\s*(\{|$)", lines[0])
        if not opens_rows or json_text.parse(lines[0])[1] is None:
            return None  # JSON Lines that begin with a bad row
    return JsonValues(**vars(head.file), nesting="array")


def _wrapped_array(head: Head) -> Source | None:
    scanner = Scanner(io.BytesIO(head.data), CHUNK)
    if scanner.peek() != b"{" or (len(head.lines) > 1 and _is_object(head.lines[0])):
        return None
    wrapper = None
    for key in members(scanner):
        if key in ROW_KEYS - {"images", "videos"}:
            return None
        start = scanner.position
        if wrapper is None and scanner.peek() == b"[":
            inner = Scanner(io.BytesIO(head.data[start + 1 :]), CHUNK)
            if inner.peek() == b"{" and _names_a_row(inner):
                wrapper = key
        scanner.value()
    return None if wrapper is None else JsonValues(**vars(head.file), nesting="wrapped", wrapper_key=wrapper)


def _names_a_row(scanner: Scanner) -> bool:
    for key in members(scanner):
        if key in ROW_KEYS:
            return True
        scanner.value()
    return False


def _object_series(head: Head) -> Source | None:
    lines, first = head.lines, head.lines[0].strip()
    if not first.startswith(b"{"):
        return None
    if len(lines) == 1:
        spread = re.search(rb"\}\r+\s*\{", first) is not None  # lines that end in a bare carriage return
    else:
        spread = lines[1][:1] in b' \t"}/' and not _is_object(first) and not _is_object(lines[1])
    return JsonValues(**vars(head.file), nesting="series") if spread else None


def _delimited(head: Head) -> Source | None:
    if head.lines[0].lstrip()[:1] in (b"{", b"[") or any(map(_is_object, head.lines)):
        return None
    start = head.data[:4096]
    if not re.search(r"\.[ct]sv", head.file.path, re.IGNORECASE) and (b"\0" in start or _JSON_LINE.search(start)):
        return None
    best: tuple[tuple[int, ...], Source] | None = None
    for number, line in enumerate(head.data.splitlines(keepends=True)[:_HEADER_LINES], 1):
        for delimiter in DELIMITERS if len(line) < 2**16 else ():
            cells = next(csv.reader([line.decode(errors="replace").rstrip("\r\n")], delimiter=delimiter), [])
            names = tuple(cell.strip().lower() if cell.strip().lower() in _HEADINGS else cell.strip() for cell in cells)
            score = (not ROW_KEYS.isdisjoint(names), len(names) > 1 and all(map(_is_name, names)), -number, len(names))
            if any(score[:2]) and (best is None or score > best[0]):
                best = (
                    score,
                    Delimited(**vars(head.file), delimiter=delimiter, names=names, header=line, header_line=number),
                )
    return None if best is None else best[1]


def _is_name(cell: str) -> bool:
    return len(cell) <= 64 and not re.search(r"[{}\[\]<>=]", cell)


# Tried in order on a file's start; what none of them claims is JSON Lines.
FORMS: tuple[Callable[[Head], Source | None], ...] = (
    _columnar,
    _tar,
    _array,
    _wrapped_array,
    _object_series,
    _delimited,
)


def open_file(path: str, max_row_bytes: int, location: str | None = None) -> Source:
    """`location` is where the bytes are, if that is not `path`."""
    location = location or path
    with storage.open_bytes(location, 8) as stream:
        compression = detect_compression(stream.read(8))
    file = PackedFile(path, storage.size_of(location), max_row_bytes, location, compression, "utf-8")
    with file.open() as stream:
        data = stream.read(CHUNK)
    for magic, what in _NOT_READ.items():
        if data.startswith(magic):
            raise VllintError(f"{path} {what}")
    if (encoding := detect_encoding(data)) != "utf-8":
        file = replace(file, encoding=encoding)
        with file.open() as stream:
            data = stream.read(CHUNK)
    data = data.removeprefix(BOM)
    lines = [line.group() for line, _ in zip(re.finditer(rb"(?m)^[ \t\r]*+\S.*", data), range(2), strict=False)]
    claimed = (form(Head(file, data, lines)) for form in FORMS) if lines else ()
    return next(filter(None, claimed), None) or JsonLines(**vars(file))


def _is_object(line: bytes) -> bool:
    return isinstance(json_text.parse(line)[0], dict)
