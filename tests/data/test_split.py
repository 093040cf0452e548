"""A file read in shards gives what it gives read whole, or says that it can't."""

import csv
import gzip
import io
import json
import pickle
import random
import subprocess
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vllint.core.errors import VllintError
from vllint.data.containers import compression as packing
from vllint.data.containers import json_scanner, open_file
from vllint.data.containers.base import NOWHERE, BadSplitError, Change
from vllint.data.containers.saved_dataset import open_saved

PIECES = ["cat ", "a, b ", '"', "\n", "\r\n", "é猫", "\\", '}, {"id": 1', "},\n{", "]", "\t", "ustar", '",', "x" * 40]


def make_rows(seed, count=120):
    pick = random.Random(seed)

    def text():
        return "".join(pick.choices(PIECES, k=pick.randint(1, 12)))

    def turns():  # their first key is the rows' own
        return [{"id": text(), "content": text()} for _ in range(pick.randint(1, 3))]

    return [{"id": f"r{index}", "text": text(), "messages": turns()} for index in range(count)]


def as_csv(rows, **options):
    out = io.StringIO()
    cells = ([row["id"], row["text"], json.dumps(row["messages"])] for row in rows)
    csv.writer(out, **options).writerows([["id", "text", "messages"], *cells])
    return out.getvalue().encode()


def as_tar(rows, folder="", form=tarfile.USTAR_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form, pax_headers={"comment": "x"}) as archive:
        for row in rows:
            for name, data in (("#.jpg", row["text"].encode() * 9), (".#", b""), ("#.json", json.dumps(row).encode())):
                member = tarfile.TarInfo(folder + name.replace("#", row["id"]))
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def as_arrow(rows, new=pa.ipc.new_stream, each=7, compression=None):
    out, table = io.BytesIO(), rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    with new(out, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=each)
    return out.getvalue()


def as_parquet(rows, each):
    pq.write_table(pa.Table.from_pylist(rows), out := io.BytesIO(), row_group_size=each)
    return out.getvalue()


def joined(rows, between, **options):
    return between.join(json.dumps(row, ensure_ascii=False, **options) for row in rows).encode()


STREAMS = {
    "jsonl": lambda rows: joined(rows, "\n"),
    "jsonl, BOM, CRLF, blank lines": lambda rows: packing.BOM + joined(rows, "\r\n\r\n"),
    "array on one line": lambda rows: json.dumps(rows, separators=(",", ":")).encode(),
    "array, indented": lambda rows: json.dumps(rows, indent=2).encode(),
    "array, BOM, a row a line": lambda rows: packing.BOM + b"[\r\n" + joined(rows, ",\r\n") + b"\r\n]",
    "wrapped": lambda rows: json.dumps({"v": 1, "train": rows[:70], "test": rows[70:], "end": {}}, indent=1).encode(),
    "series": lambda rows: joined(rows, "\n", indent=2),
    "csv": as_csv,
    "tsv with a title": lambda rows: b"My export\n" + as_csv(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "tar": as_tar,
    "tar, pax": lambda rows: as_tar(rows, "é" * 120 + "/", tarfile.PAX_FORMAT),
    "tar, GNU": lambda rows: as_tar(rows, "x" * 120 + "/", tarfile.GNU_FORMAT),
}
TABLES = {
    "parquet": lambda rows: as_parquet(rows, 7),
    "parquet, one group": lambda rows: as_parquet(rows, 1000),
    "arrow": as_arrow,
    "arrow, one batch": lambda rows: as_arrow(rows, each=1000),
    "arrow file": lambda rows: as_arrow(rows, pa.ipc.new_file, 50),
    "arrow file, lz4": lambda rows: as_arrow(rows, pa.ipc.new_file, 1000, "lz4"),
}
PACKINGS = {
    "plain": lambda data: data,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "utf-16": lambda data: data.decode("utf-8-sig", "replace").encode("utf-16"),
}
FORMS = STREAMS | TABLES
CASES = [(form, "plain") for form in TABLES]
CASES += [(form, name) for form in STREAMS for name in PACKINGS if not (name == "utf-16" and "tar" in form)]


def damaged(data, pick):
    at, junk = pick.randrange(len(data)), pick.choice([b'"', b"{", b"]", b"}", b",", b"\n", b"\xff", b"NaN", b"\\"])
    cut, changed, longer = data[:at], data[:at] + junk + data[at + len(junk) :], data[:at] + junk + data[at:]
    return pick.choice([cut, changed, changed, longer, data + data])


def opened(folder, data, limit=2**20):
    (folder / "data.csv").write_bytes(data)  # only CSV is ever told by its name
    return open_file(str(folder / "data.csv"), limit)


def read(shards):
    records, lines, lost, oddities = [], 0, 0, set()
    for shard in shards:
        before = lines
        for batch in pickle.loads(pickle.dumps(shard)).batches():
            records += [
                (repr(one.value), one.error, one.line and one.line + before, one.start, one.stop, one.raw)
                for one in batch.records
            ]
            lines, lost = lines + batch.lines, lost + batch.lost
            oddities |= {oddity.what for oddity in batch.oddities}
    return records, lines, lost, oddities


def assert_splits(source, shard_bytes, rows):
    shards = list(source.split(shard_bytes))
    assert len(shards) > 2 and shards == list(source.split(shard_bytes))
    assert sum(shard.size for shard in shards) == source.size
    whole = read([source.whole()])
    assert read(shards) == whole and len(whole[0]) == rows
    return shards


@pytest.mark.parametrize(("form", "packed"), CASES)
def test_a_sound_file_is_split(tmp_path, form, packed):
    source = opened(tmp_path, PACKINGS[packed](FORMS[form](make_rows(0))))
    shards = assert_splits(source, 3000, 120)
    assert all((shard.payload is None) == (packed == "plain") for shard in shards)
    assert (source.is_json, source.is_json_lines) == ("JSON" in source.form, "jsonl" in form)


@pytest.mark.slow
@pytest.mark.parametrize(("form", "packed"), CASES)
def test_a_damaged_file_reads_the_same_in_shards_or_refuses(tmp_path, form, packed):
    pick = random.Random(form + packed)
    sound = FORMS[form](make_rows(1, 40 if "tar" in form else 90))
    for _ in range(15 if packed == "plain" and "tar" not in form else 3):
        pack = PACKINGS[packed]
        data = pack(damaged(sound, pick)) if pick.random() < 0.6 else damaged(pack(sound), pick)
        try:
            source = opened(tmp_path, data, pick.choice([500, 2**20, 2**20]))
            whole = read([source.whole()])
        except VllintError:
            continue
        try:
            assert read(source.split(pick.choice([400, 1500, 6000]))) == whole
        except BadSplitError:
            continue


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ("jsonl", b'"text": ', b'"text" '),
        ("array on one line", b'"text":', b'"text"'),
        ("array, indented", b"},\n  {", b"}\n  {"),
        ("series", b'"text": ', b'"text": NaN, "x": '),
        ("csv", b"\r\nr", b"\r\n1,2,3,4\r\n\r\n\xffr"),
        ("tar", b'"text": ', b'"text"  '),
    ],
)
def test_bad_rows_do_not_stop_a_split(tmp_path, form, good, bad):
    first, *parts = FORMS[form](make_rows(2)).split(good)
    source = opened(tmp_path, first + b"".join((good if at % 9 < 8 else bad) + part for at, part in enumerate(parts)))
    assert_splits(source, 3000, len(read([source.whole()])[0]))


def test_a_cut_inside_a_row_is_refused(tmp_path):
    source = opened(tmp_path, json.dumps([{"id": 0, "parts": [{"id": 1}] * 2000}, {"id": 2}]).encode())
    with pytest.raises(BadSplitError):
        read(source.split(500))


def test_a_huge_row_is_not_carried(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_MAX_PAYLOAD_BYTES", 10_000)
    rows = make_rows(3)
    rows[60]["text"] = "x" * 100_000
    shards = assert_splits(opened(tmp_path, gzip.compress(json.dumps(rows).encode())), 3000, 120)
    assert shards[-1].payload is None and max(len(shard.payload) for shard in shards[:-1]) < 30_000


def saved(folder, parts):
    for index, data in enumerate(parts):
        (folder / f"{index}.arrow").write_bytes(data)
    listed = [{"filename": f"{index}.arrow"} for index in range(len(parts))]
    (folder / "state.json").write_text(json.dumps({"_data_files": listed}))
    return open_saved(str(folder), 2**20)[0]


def test_a_saved_folder(tmp_path):
    parts = [as_arrow(make_rows(4)), as_arrow(make_rows(5), each=1000)]
    coded = pa.table({"text": pa.array(["a", "b"] * 2000).dictionary_encode()})
    assert_splits(saved(tmp_path, [as_arrow(coded, each=500), *parts]), 3000, 4240)
    with pytest.raises(BadSplitError):
        read(saved(tmp_path, [parts[0][:-2000], parts[1]]).split(3000))


@pytest.mark.parametrize("form", FORMS)
def test_a_shard_places_its_rows_for_a_rewrite(tmp_path, form):
    source, out = opened(tmp_path, FORMS[form](make_rows(6))), io.BytesIO()
    records = [one for shard in source.split(3000) for batch in shard.batches() for one in batch.records]
    values = [one.value | {"text": "new"} if at % 7 == 0 else one.value for at, one in enumerate(records)]
    changes = [
        Change(one.start, one.stop, source.encode(one, new))
        for one, new in zip(records, values, strict=True)
        if new is not one.value and one.start != NOWHERE
    ]
    source.rewrite(changes, lambda _: out, None)
    assert [one.value for batch in opened(tmp_path, out.getvalue()).all_batches() for one in batch.records] == values


@pytest.mark.slow
@pytest.mark.parametrize("form", [form for form in STREAMS if form.startswith(("array", "wrapped", "series"))])
def test_guessed_rows_are_those_of_the_scanner(tmp_path, monkeypatch, form):
    pick = random.Random(form)
    rows = [row if at % 5 == 0 else {"text": row["text"]} for at, row in enumerate(make_rows(7))]
    for _ in range(20):
        source = opened(tmp_path, damaged(FORMS[form](rows), pick), pick.choice([150, 2**20]))
        quick = read([source.whole()])
        with monkeypatch.context() as patch:
            patch.setattr(json_scanner.Scanner, "guessed_rows", lambda *_: ())
            assert read([source.whole()]) == quick


def test_damage_in_a_list_costs_only_its_own_row(tmp_path):
    data = as_arrow([{"parts": [{"text": text}]} for text in ("one", "BAD", "two")]).replace(b"BAD", b"\xff\xff\xff")
    assert [error is None for _, error, *_ in read([opened(tmp_path, data).whole()])[0]] == [True, False, True]


def test_wrong_offsets_are_never_followed(tmp_path):
    data = as_arrow([{"parts": ["a"] * 3}] * 3)
    data = data.replace(b"\3\0\0\0\6\0\0\0\t\0\0\0", b"\3\0\0\0\6\0\0\1\t\0\0\0")
    assert [error is None for _, error, *_ in read([opened(tmp_path, data).whole()])[0]] == [True, False, False]


def test_parquet_batches_grow_after_the_first_row(tmp_path):
    source = opened(tmp_path, as_parquet(make_rows(8, 600), 1000))
    assert [len(batch.records) for batch in source.all_batches()] == [1, 255, 256, 88]


def test_a_text_file_imports_no_other_container(tmp_path):
    opened(tmp_path, FORMS["jsonl"](make_rows(9, 2)))
    code = "import sys, vllint.data.containers as s; s.open_file(sys.argv[1], 999)"
    code += "; print({'pyarrow', 'tarfile'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "data.csv"]).strip() == b"set()"
