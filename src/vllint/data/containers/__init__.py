"""Reads the file formats that hold rows, and writes them back. A format is told from the content, not the suffix."""

import re
from dataclasses import replace
from importlib import import_module
from itertools import islice

from vllint.core import storage
from vllint.core.errors import VllintError
from vllint.data.containers.base import Source
from vllint.data.containers.compression import BOM, CHUNK, COMPRESSIONS, Head, PackedFile, detect_encoding

# Modules with a `detect(head)`, asked in order. One is imported only for a file whose start matches its pattern.
CONTAINERS = {
    "parquet": rb"PAR1",
    "arrow_ipc": rb"ARROW1|\xff{4}",
    "webdataset": rb"(?s).{257}ustar",
    "json_values": rb"\s*+\S",
    "delimited": rb"\s*+[^{\[]",
    "jsonl": rb"",
}
_NOT_READ: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "is a Git LFS pointer, not the dataset; run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "is a pickle, which vllint never loads",
    b"\xfd7zXZ": "is compressed with xz; vllint reads gzip and zstd",
    b"BZh9": "is compressed with bzip2; vllint reads gzip and zstd",
}


def open_file(path: str, max_row_bytes: int, location: str | None = None) -> Source:
    """Detect a file's format. `location` is where its bytes are, if that is not `path`."""
    location = location or path
    with storage.open_bytes(location, 8) as stream:
        start = stream.read(8)
    compression = next((name for magic, name in COMPRESSIONS.items() if start.startswith(magic)), None)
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
    lines = [line.group() for line in islice(re.finditer(rb"(?m)^[ \t\r]*+\S.*", data), 2)]
    modules = (import_module(f"{__name__}.{name}") for name, pattern in CONTAINERS.items() if re.match(pattern, data))
    source: Source = next(filter(None, (module.detect(Head(file, data, lines)) for module in modules)))
    return source
