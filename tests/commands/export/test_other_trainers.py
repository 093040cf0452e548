"""The copy with a `length` column, and qwen-vl-finetune's packs."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support.exports import IMAGE, ROWS, write_project
from support.media import write_image
from support.processors import load
from support.projects import write
from support.rows import process, read_jsonl, write_jsonl


def test_lengths_are_the_real_processors(vllint, here, tiny):
    write_image(here, IMAGE)
    write_jsonl(here / "a.jsonl", ROWS)
    assert vllint("export", "a.jsonl", "--model", tiny("qwen3-vl"), "-o", "copy").status == 0
    processor = load(tiny("qwen3-vl"))
    lengths = [len(process(processor, row, here)["input_ids"][0]) for row in ROWS]
    assert read_jsonl(here / "copy/a.jsonl") == [row | {"length": one} for row, one in zip(ROWS, lengths, strict=True)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.jsonl.gz", "a.parquet", "a.csv", "saved"])
def test_each_container_keeps_its_form_and_is_exported_again(vllint, here, name):
    from datasets import Dataset, load_from_disk

    write_project("hf")
    rows = ROWS
    if name == "a.csv":
        rows = [{"instruction": 'Say "a",\nand', "input": "", "output": "b" * size} for size in (1, 9)]
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
    elif name == "saved":
        Dataset.from_list(rows).save_to_disk(name)
    elif name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(Path("data/a.jsonl").read_bytes()))
    else:
        write(name, rows)
    read = {
        "a.jsonl": read_jsonl,
        "a.json": lambda path: json.loads(path.read_bytes()),
        "a.jsonl.gz": lambda path: list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines())),
        "a.parquet": lambda path: pq.read_table(path).to_pylist(),
        "a.csv": lambda path: [
            row | {"length": int(row["length"])} for row in csv.DictReader(path.read_text().splitlines(True))
        ],
        "saved": lambda path: load_from_disk(str(path)).to_list(),
    }[name]
    for source, output, flags in (name, "copy", ()), (f"copy/{name}", "again", ("--max-pixels", 4000)):
        assert vllint("export", source, "--model", "model", "-o", output, *flags).status == 0
        counts = vllint("count", name, "--model", "model", *flags).lines
        assert read(here / output / name) == [
            row | {"length": n["length"]} for row, n in zip(rows, counts, strict=True)
        ]


@pytest.mark.parametrize(("version", "line"), [("4.57", "group_by_length: true"), ("5.27", "train_sampling_strategy")])
def test_the_line_for_grouping_is_of_that_transformers(vllint, here, version, line):
    write_project("hf")
    assert line in vllint("export", "data/a.jsonl", "-m", "model", "-o", "copy", "--transformers", version).out


def test_packs_hold_every_row_once_and_pass_a_scan(vllint, here):
    def turns(number):
        return [{"from": "human", "value": "<image>猫"}, {"from": "gpt", "value": "a cat " * number + "sat"}]

    rows = [{"id": number, "image": IMAGE, "conversations": turns(number)} for number in range(40)]
    write_project("qwen-vl-finetune", [json.dumps(row, ensure_ascii=False) for row in rows])
    flags = "--model", "model", "--trainer", "qwen-vl-finetune", "--max-length", 400
    assert '"annotation_path": "packs/a_pack.json"' in vllint("export", "data/a.jsonl", *flags, "-o", "packs").out
    packs = json.loads(Path("packs/a_pack.json").read_text("ascii"))
    assert sorted((row for pack in packs for row in pack), key=lambda row: row["id"]) == rows
    lengths = [one["length"] for one in vllint("count", "data/a.jsonl", *flags).lines]
    sizes = [sum(lengths[row["id"]] for row in pack) for pack in packs]
    assert max(sizes) <= 400 and len(packs) <= sum(lengths) // 400 + 2
    assert vllint("scan", "packs", *flags).status == 0
