"""Two workers give the report of one, in every container, and also where a file is cut in the wrong place."""

import gzip
import json
import random
import subprocess
import sys

import pytest

from support.containers import CONTAINERS, tar_bytes
from support.marks import quick_among
from support.media import write_image
from support.rows import chat
from vllint.data.containers import open_file
from vllint.data.containers.base import BadSplitError

SHARD_BYTES = 2**14  # the least; a run of under 32 times this is cut into such shards


def make_rows(folder, count=90):
    """Every third row has a fault. The text is noise, so that a compressed file is cut too."""
    chance, image = random.Random(0), write_image(folder, "64x64.png")
    faults = [("<image><image>", image), ("<image>", "absent.png"), ("<|im_end|><image>", image)]
    chosen = [faults[index // 3 % 3] if index % 3 == 0 else ("<image>", image) for index in range(count)]
    return [
        chat(question, chance.randbytes(500).hex(), images=[name], id=f"{index:03}")
        for index, (question, name) in enumerate(chosen)
    ]


def assert_agree(vllint, path, count):
    """Gives the rows with findings."""
    for command in ("count", "scan --format json"):
        arguments = [*command.split(), str(path), "-m", "qwen3-vl"]
        pooled = subprocess.run([sys.executable, "-m", "vllint", *arguments, "-j2"], capture_output=True, text=True)
        alone = vllint(*arguments, "-j1")
        assert (pooled.returncode, pooled.stdout, pooled.stderr) == alone
    assert alone.json["summary"]["rows"] == count
    return sorted({finding["row"] for finding in alone.findings} - {None})


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container(vllint, tmp_path, name):
    CONTAINERS[name][0](make_rows(tmp_path), path := tmp_path / name)
    assert path.is_dir() or len(list(open_file(str(path), 2**20).split(SHARD_BYTES))) > 2
    assert assert_agree(vllint, path, 90) == list(range(0, 90, 3))


def nested_rows(rows):
    """One row holds a long list of objects that start as the rows do."""
    rows[40]["parts"] = [{"messages": []}] * 4000
    return json.dumps(rows).encode()


def quoted_lines(rows):
    """One cell holds many lines that would each pass for a row."""
    inner = "\n".join(["7,a,b,c"] * 8000)
    cells = [(row["id"], json.dumps(row["messages"]), row["images"][0], inner * (row["id"] == "040")) for row in rows]
    lines = (",".join('"' + cell.replace('"', '""') + '"' for cell in line) for line in cells)
    return "\n".join(["id,messages,image,note", *lines]).encode()


def inner_archive(rows):
    """One member is itself a tar, whose headers pass for the outer one's."""
    members = [(f"{row['id']}.json", json.dumps(row).encode()) for row in rows]
    return tar_bytes([*members[:41], ("040.bin", tar_bytes(members[:30])), *members[41:]])


MISLEADING = {
    "data.json": nested_rows,
    "data.json.gz": lambda rows: gzip.compress(nested_rows(rows), 0),
    "data.csv": quoted_lines,
    "data.tar": inner_archive,
}


@pytest.mark.parametrize("name", quick_among(MISLEADING, "data.json"))
def test_a_wrong_guess_at_where_a_row_starts(vllint, tmp_path, name):
    (path := tmp_path / name).write_bytes(MISLEADING[name](make_rows(tmp_path)))
    with pytest.raises(BadSplitError):
        for shard in open_file(str(path), 2**20).split(SHARD_BYTES):
            list(shard.batches())
    assert assert_agree(vllint, path, 90) == list(range(0, 90, 3))
