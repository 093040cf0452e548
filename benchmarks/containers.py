"""Writes rows in the file format that a name ends in."""

import csv
import gzip
import io
import tarfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from chats import Row


def _array(path: Path, rows: Iterable[Row]) -> None:
    with open(path, "wb") as file:
        for index, row in enumerate(rows):
            file.write((b"," if index else b"[") + orjson.dumps([row], option=orjson.OPT_INDENT_2)[1:-2])
        file.write(b"\n]\n")


def _lines(path: Path, rows: Iterable[Row]) -> None:
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else open(path, "wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)


def _csv(path: Path, rows: Iterable[Row]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for index, row in enumerate(rows):
            if not index:
                writer.writerow(row)
            writer.writerow(cell if isinstance(cell, str) else orjson.dumps(cell).decode() for cell in row.values())


def _tables(rows: Iterator[Row]) -> Iterator[pa.Table]:
    schema = None
    while group := list(islice(rows, 1000)):
        table = pa.Table.from_pylist(group, schema)
        schema = table.schema
        yield table


def _table(path: Path, rows: Iterable[Row]) -> None:
    tables = _tables(iter(rows))
    first = next(tables)
    with (pq.ParquetWriter if path.suffix == ".parquet" else pa.ipc.new_stream)(str(path), first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _tar(path: Path, rows: Iterable[Row]) -> None:
    """Write WebDataset samples, from rows with embedded images."""
    with tarfile.open(path, "w") as archive:
        for index, row in enumerate(rows):
            files = {
                f"{place}{Path(image['path']).suffix}": image["bytes"] for place, image in enumerate(row["images"])
            }
            files["json"] = orjson.dumps(row | {"images": list(files)})
            for ending, data in files.items():
                member = tarfile.TarInfo(f"{index:09}.{ending}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


WRITERS = {
    ".json": _array,
    ".jsonl": _lines,
    ".gz": _lines,
    ".csv": _csv,
    ".parquet": _table,
    ".arrow": _table,
    ".tar": _tar,
}


def write(path: Path, rows: Iterable[Row]) -> None:
    """Write the rows. The file appears only when whole, since a later benchmark may reuse it."""
    partial = path.with_name(f".{path.name}")
    WRITERS[path.suffix](partial, rows)
    partial.rename(path)
