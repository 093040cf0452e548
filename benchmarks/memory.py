"""Peak memory on very large inputs. Needs about twice --gigabytes of free disk.

python benchmarks/memory.py
"""

import argparse
import base64
import io
import json
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from timing import Runner

TURNS = [{"role": "user", "content": "<image>What is it?"}, {"role": "assistant", "content": "Noise."}]


def images(total: int) -> Iterator[bytes]:
    """Yield JPEGs of about 200 KB. Each differs after its end marker, so that no two can share storage."""
    file = io.BytesIO()
    Image.frombytes("RGB", (640, 480), random.Random(0).randbytes(640 * 480 * 3)).save(file, "JPEG")
    data = file.getvalue()
    return (data + str(index).encode() for index in range(total // len(data) + 1))


def write_array(path: Path, size: int) -> None:
    with open(path, "w") as file:
        for index, image in enumerate(images(size * 3 // 4)):
            row = {"messages": TURNS, "images": [base64.b64encode(image).decode()]}
            file.write(("," if index else "[") + json.dumps(row))
        file.write("]")


def write_parquet(path: Path, size: int) -> None:
    """Write row groups of 5,000 rows, or about 1 GB, with pyarrow's own page sizes."""
    rows = ({"messages": TURNS, "images": [{"bytes": image, "path": "a.jpg"}]} for image in images(size))
    writer = None
    while group := [row for _, row in zip(range(5000), rows, strict=False)]:
        table = pa.Table.from_pylist(group)
        writer = writer or pq.ParquetWriter(path, table.schema, compression="none")
        writer.write_table(table)
    writer.close()


def write_long_line(path: Path, size: int) -> None:
    with open(path, "w") as file:
        file.write('{"text": "')
        file.writelines("x" * 2**20 for _ in range(1024))
        file.write('"}\n' + json.dumps({"text": "Hello"}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=5)
    size = int(parser.parse_args().gigabytes * 10**9)
    cases = {"JSON array": (write_array, 0), "Parquet": (write_parquet, 0), "one 1 GB line": (write_long_line, 1)}
    for name, (write, expected) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "data"
            write(path, size)
            scan = "-m", "vllint", "scan", path, "--model", "qwen3-vl", "--jobs", 1
            cost = Runner(Path(folder), Path(os.devnull)).python(*scan, statuses=(expected,))
            gigabytes = path.stat().st_size / 10**9
            print(f"{name:<16}{gigabytes:>6.1f} GB{cost.megabytes:>6.0f} MB at peak{cost.wall:>6.0f} s", flush=True)


if __name__ == "__main__":
    main()
