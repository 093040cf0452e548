import json

import datasets
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.containers import CONTAINERS, tar_bytes, untar
from support.media import image_bytes, write_image
from support.rows import by_hand, chat, write_jsonl

GRID = [[1, 16, 16]]


def dataset(*pads):
    rows = [by_hand(count, grids=GRID, image={"bytes": image_bytes(256, 256), "path": None}, label=1) for count in pads]
    types = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["a", "b"])}
    types |= {
        "input_ids": datasets.List(datasets.Value("int32")),
        "attention_mask": datasets.List(datasets.Value("int8")),
    }
    plain = datasets.Dataset.from_list(rows)
    return plain.cast(datasets.Features(plain.features | types))


@pytest.mark.parametrize("compression", ["zstd", "none", "lz4"])
def test_parquet_keeps_its_schema_metadata_compression_and_groups(vllint, tmp_path, compression):
    path = tmp_path / "data.parquet"
    pq.write_table(dataset(64, 65, 64, 63, 64).data.table, path, compression=compression, row_group_size=2)

    def form():
        file = pq.ParquetFile(path)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        return (
            file.schema_arrow,
            file.schema_arrow.metadata,
            [(one.num_rows, one.column(0).compression) for one in groups],
        )

    before = form()
    assert "-input_ids: [" in vllint("fix", path, "--diff").out
    assert vllint("fix", path, "--in-place").status == 0
    assert form() == before
    loaded = datasets.load_dataset("parquet", data_files=str(path), split="train", cache_dir=tmp_path / "cache")
    assert loaded.features == dataset(64).features and loaded.data.to_pylist() == dataset(*[64] * 5).data.to_pylist()


@pytest.mark.parametrize(("compression", "frame"), [("zstd", b"\x28\xb5\x2f\xfd"), ("lz4", b"\x04\x22\x4d\x18")])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_keeps_its_compression(vllint, tmp_path, new, compression, frame):
    path, table = tmp_path / "data.arrow", dataset(65).data.table
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    start = path.read_bytes()[:6]
    assert vllint("fix", path, "--in-place").status == 0
    assert frame in path.read_bytes() and path.read_bytes()[:4] == start[:4]


def test_a_saved_dataset_dict(vllint, scan, here):
    datasets.DatasetDict(train=dataset(64, 64, 65), test=dataset(64)).save_to_disk(
        "saved", num_shards={"train": 3, "test": 1}
    )
    assert [(one["path"], one["row"], one["line"]) for one in scan(here / "saved").findings] == [
        (str(here / "saved/train"), 2, None)
    ]
    assert "--output" in vllint("fix", "saved", "--in-place").err
    assert vllint("fix", "saved", "-o", "saved").status == 2
    assert vllint("fix", "saved", "-o", "fixed").status == 0
    old, new = datasets.load_from_disk("saved"), datasets.load_from_disk("fixed")
    assert (
        new["train"].data.to_pylist() == dataset(64, 64, 64).data.to_pylist()
        and new["train"].features == old["train"].features
    )
    assert [new[split]._fingerprint == old[split]._fingerprint for split in ("train", "test")] == [False, True]


@pytest.mark.slow  # which also keeps it from the run at the floors, where datasets has no JSON type
def test_content_that_datasets_stores_as_json(vllint, scan, here):
    def saved(question, name):
        rows = [chat([{"type": "text", "text": question}], "An answer.")]
        datasets.Dataset.from_json(str(write_jsonl(here / f"{name}.jsonl", rows)), cache_dir="cache").to_parquet(name)
        return datasets.Dataset.from_parquet(name, cache_dir="cache").to_list()

    saved("Hi<|image_pad|>", "data.parquet")
    assert scan(here / "data.parquet").rules == ["control-token"]
    assert vllint("fix", "data.parquet", "--unsafe", "-o", "fixed.parquet").status == 0
    assert datasets.Dataset.from_parquet("fixed.parquet", cache_dir="cache").to_list() == saved("Hi", "clean.parquet")


def test_stored_pixels_are_a_second_source(scan, tmp_path):
    CONTAINERS["data.parquet"][0](
        [by_hand(70, grids=GRID, pixel_values=[[0.5] * 8] * rows) for rows in (256, 200)], tmp_path / "a"
    )
    assert [(one["rule"], one["fix"]) for one in scan(tmp_path / "a").findings] == [
        ("token-drift", "safe"),
        ("token-drift", None),
        ("invalid-grid", None),
    ]


def test_a_repair_that_does_not_fit_a_fixed_width_column(vllint, tmp_path):
    ids = by_hand(65)["input_ids"]
    table = pa.table({"input_ids": pa.array([ids], pa.list_(pa.int64(), len(ids))), "image_grid_thw": [GRID]})
    pq.write_table(table, tmp_path / "data.parquet")
    result = vllint("fix", tmp_path / "data.parquet", "--in-place")
    assert result.status == 1 and "does not fit its column" in result.out


def test_a_repository_is_streamed_split_by_split(vllint, scan, here):
    (here / "repo/data").mkdir(parents=True)
    for split, pads in (("train", [64] * 40 + [65]), ("test", [64])):
        dataset(*pads).to_parquet(f"repo/data/{split}-00000-of-00001.parquet")
    result = vllint("scan", "hf:repo", "--format", "json")
    assert [(one["path"], one["row"]) for one in result.findings] == [("repo:train", 40)] and result.json["summary"][
        "rows"
    ] == 42
    assert (vllint("scan", "hf:repo:test").status, vllint("scan", "hf:repo:nope").status) == (0, 2)
    assert "can't be rewritten" in vllint("fix", "hf:repo", "-o", "out").err
    absent = vllint("scan", "org/absent")
    assert (absent.status, absent.err.count("\n")) == (2, 1)


def test_webdataset_rows_take_their_own_files(vllint, scan, tmp_path):
    def shard(pads):
        return [
            ("0.jpg", image_bytes(64, 64, "JPEG")),
            ("0.txt", b"A cat."),
            ("0.pyd", b"never unpickled"),
            ("1.a.png", image_bytes(64, 64)[:60]),
            ("1.json", json.dumps(chat("<image>", images=["a.png"])).encode()),
            ("2.json", json.dumps(by_hand(pads, grids=GRID, image="on/some/disk.png")).encode()),
            ("2.png", image_bytes(256, 256)),
        ]

    path = tmp_path / "shard.tar"
    path.write_bytes(tar_bytes(shard(70)))
    found = [(one["row"], one["rule"]) for one in scan(path).findings]
    assert found == [(None, "file-encoding"), (1, "unreadable-media"), (2, "token-drift")]  # the rows' files differ
    assert vllint("fix", path, "--in-place").status == 1
    assert untar(path) == shard(64)


@pytest.mark.parametrize("writer", ["pandas", "datasets"])
def test_lists_as_python_and_numpy_print_them(vllint, scan, tmp_path, writer):
    images = [write_image(tmp_path, "64x64.png"), write_image(tmp_path, "96x64.png")]
    rows = [chat('<image><image>It\'s "x"', images=images), chat("<image>", images=images)]
    path = tmp_path / "data.csv"
    pandas.DataFrame(rows).to_csv(path) if writer == "pandas" else datasets.Dataset.from_list(rows).to_csv(path)
    assert [(one["row"], one["rule"]) for one in scan(path).findings] == [(1, "marker-count")]
    assert vllint("fix", path, "--in-place", "--unsafe").status == scan(path).status == 0


@pytest.mark.parametrize(
    ("text", "encoding", "odd"),
    [
        ("image,caption\r\nA,a\r\n\r\nB,42\r\n", "utf-8-sig", False),
        ('Image;Caption\nA;a, b\n;\nB;"x\ny"', "utf-8", True),
        ("My export\n\nimage,text\nA,a\nB,b\n", "utf-8", True),
        ("image\tcaption\r\nA\té\r\nB\tb\r\n", "utf-16", True),
        ("image,caption\rA,a\rB,b\r", "utf-8", False),
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it(scan, tmp_path, text, encoding, odd):
    image = write_image(tmp_path, "64x64.png")
    (tmp_path / "DATA.CSV").write_bytes(text.replace("A", image).replace("B", "absent.png").encode(encoding))
    found = [(one["row"], one["rule"]) for one in scan(tmp_path / "DATA.CSV").findings]
    assert found == [(None, "file-encoding")] * odd + [(1, "missing-media")]
