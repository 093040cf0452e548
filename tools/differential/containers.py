"""Writes rows as the bytes of a file, and makes the slips that any trainer's files can have."""

import csv
import gzip
import io
import json
import random


def saved(rows: list[dict], name: str, rng: random.Random) -> bytes:
    """Return the rows in the format that the name's suffix says. Raises ValueError if it can't hold them."""
    if name.endswith(".gz"):
        return gzip.compress(saved(rows, name.removesuffix(".gz"), rng), mtime=0)
    suffix, escapes = name.rpartition(".")[2], rng.random() < 0.5
    if suffix == "json":
        return json.dumps(rows, ensure_ascii=escapes, indent=rng.choice((None, 2))).encode()
    if suffix in ("parquet", "arrow"):
        return _table(rows, suffix)
    if suffix == "csv":
        writer = csv.DictWriter(text := io.StringIO(), _columns(rows))
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()
    return "".join(json.dumps(row, ensure_ascii=escapes) + "\n" for row in rows).encode()


def _columns(rows: list[dict]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _table(rows: list[dict], suffix: str) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = io.BytesIO()
    try:
        table = pa.table({key: [row.get(key) for row in rows] for key in _columns(rows)})
        if suffix == "parquet":
            pq.write_table(table, file, compression="none", write_statistics=False, store_schema=False)
        else:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
    except pa.ArrowException as error:
        raise ValueError(error) from error
    return file.getvalue()


def slip_in_types(rng: random.Random, rows: list[dict]) -> str:
    """Add a column of metadata whose type differs in one row, and return the slip's name."""
    name, key, usual, odd = rng.choice((
        ("id of two types", "id", 21, "21"),
        ("id as a word", "id", 21, "b7"),
        ("score as whole and fraction", "score", 1, 0.5),
        ("nested type change", "meta", {"page": 3}, {"page": "iv"}),
        ("nested key in one row", "meta", {"page": 3}, {"page": 3, "note": "x"}),
        ("list or string", "tags", ["a"], "a"),
        ("empty list", "tags", [], ["a"]),
        ("null in one row", "source", "web", None),
    ))  # fmt: skip
    for row in rows:
        row[key] = usual
    rng.choice(rows)[key] = odd
    return name


def slip_in_json(rng: random.Random, data: bytes) -> tuple[str, bytes]:
    """Change JSON or JSON Lines as an editor or a script may. Returns the slip's name and the new bytes."""
    return rng.choice((
        ("byte order mark", b"\xef\xbb\xbf" + data),
        ("CRLF", data.replace(b"\n", b"\r\n")),
        ("blank lines", data.replace(b"\n", b"\n\n")),
        ("no last line end", data.rstrip()),
        ("cut file", data[:-9]),
        ("UTF-16", data.decode().encode("utf-16")),
        ("repeated key", data.replace(b"{", b'{"note": "a", "note": "b", ', 1)),
        ("NaN", data.replace(b"{", b'{"score": NaN, ', 1)),
    ))  # fmt: skip
