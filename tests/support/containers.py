"""Rows saved in each container by the library that people use for it, and read back by that library."""

import csv
import gzip
import io
import json
import tarfile

import datasets
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq

datasets.disable_progress_bars()


def _table(rows):
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return pa.Table.from_pylist([{key: row.get(key) for key in keys} for row in rows])


def _dataset(rows):
    return datasets.Dataset(_table(rows))


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def _unzstd(path):
    return pa.CompressedInputStream(str(path), "zstd").read()


def _csv(rows, delimiter):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(
        {key: value if isinstance(value, str) else json.dumps(value) for key, value in row.items()} for row in rows
    )
    return text.getvalue().encode()


def tar_bytes(files, mode="w"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def _tar(rows, mode="w"):
    return tar_bytes([(f"part/{row['id']}.json", json.dumps(row).encode()) for row in rows], mode)


def untar(path):
    with tarfile.open(path) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive]


def _stream(rows, path):
    table = _table(rows)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def _bytes(make):
    return lambda rows, path: path.write_bytes(make(rows))


def _splits(rows, path):
    datasets.DatasetDict(train=_dataset(rows)).save_to_disk(path)


# By file name: how to write it, and how to read it into something that can be compared.
TEXT = {
    "data.jsonl": (_bytes(_lines), lambda path: path.read_bytes()),
    "data.json": (_bytes(lambda rows: json.dumps(rows, indent=1).encode()), lambda path: path.read_bytes()),
    "data.jsonl.gz": (
        _bytes(lambda rows: gzip.compress(_lines(rows))),
        lambda path: gzip.decompress(path.read_bytes()),
    ),
    "data.json.zst": (_bytes(lambda rows: _zstd(json.dumps(rows).encode())), _unzstd),
    "data.csv": (_bytes(lambda rows: _csv(rows, ",")), lambda path: path.read_bytes()),
    "data.tsv": (_bytes(lambda rows: _csv(rows, "\t")), lambda path: path.read_bytes()),
    "data.tar": (_bytes(_tar), untar),
    "data.tar.gz": (_bytes(lambda rows: _tar(rows, "w:gz")), untar),
}
TABLES = {
    "data.parquet": (
        lambda rows, path: pq.write_table(_table(rows), path, row_group_size=2),
        lambda path: pq.read_table(path).to_pylist(),
    ),
    "misnamed.jsonl": (
        lambda rows, path: pq.write_table(_table(rows), path),
        lambda path: pq.read_table(path).to_pylist(),
    ),
    "data.arrow": (_stream, lambda path: datasets.Dataset.from_file(str(path)).to_list()),
    "data.feather": (
        lambda rows, path: feather.write_feather(_table(rows), path),
        lambda path: feather.read_table(path).to_pylist(),
    ),
    "saved": (
        lambda rows, path: _dataset(rows).save_to_disk(path, num_shards=2),
        lambda path: datasets.load_from_disk(path).to_list(),
    ),
    "splits": (_splits, lambda path: datasets.load_from_disk(path)["train"].to_list()),
}
CONTAINERS = TEXT | TABLES
