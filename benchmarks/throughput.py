"""vllint beside a plain loop over the real processor, and beside parsing alone. All ratios come from one run.

python benchmarks/throughput.py --model Qwen/Qwen2.5-VL-3B-Instruct
"""

import argparse
import compileall
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import workloads

import vllint

# A small parent of its own: a child's peak memory starts from that of the process it was forked from.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
LOAD_PROCESSOR = "import sys, transformers; transformers.AutoProcessor.from_pretrained(sys.argv[1])"
PARSE_JSONL = "import sys, orjson\nfor line in open(sys.argv[1], 'rb', 2**20): orjson.loads(line)"
PARSE_PARQUET = (
    "import sys, pyarrow.parquet as pq\nfor _ in pq.ParquetFile(sys.argv[1]).iter_batches(256, use_threads=False): pass"
)
DELAY = 0.005
ON_SLOW_STORAGE = f"""
import os, time
real = os.open
os.open = lambda path, *rest, **more: (str(path).endswith(".jpg") and time.sleep({DELAY}), real(path, *rest, **more))[1]
from vllint.cli import main
main()
"""


class Cost(NamedTuple):
    """Of a whole command, start-up included."""

    wall: float
    cpu: float
    megabytes: float


def python(*arguments: object, status: int = 0, repeats: int = 1) -> Cost:
    costs = []
    for _ in range(repeats):
        found, *numbers = subprocess.check_output(
            [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
        ).split()
        if int(found) != status:
            sys.exit(f"{arguments} exited {int(found)}")
        costs.append(Cost(*map(float, numbers)))
    return sorted(costs)[len(costs) // 2]


def command(text: str, *arguments: object, **options: int) -> Cost:
    return python("-m", "vllint", *text.split(), *arguments, **options)


def processor_seconds(model: str, data: Path, rows: int, **options: object) -> float:
    """CPU time for one row, without loading the processor."""
    import torch
    from transformers import AutoProcessor

    torch.set_num_threads(1)
    processor = AutoProcessor.from_pretrained(model)
    with open(data) as lines:
        sample = [line for line, _ in zip(lines, range(rows), strict=False)]
    started = time.process_time()
    for row in map(json.loads, sample):
        kind = "image" if "images" in row else "video"
        question, answer = (turn["content"].removeprefix(f"<{kind}>") for turn in row["messages"])
        media = {"type": kind, kind: str(data.parent / row[f"{kind}s"][0])}
        messages = [
            {"role": "user", "content": [media, {"type": "text", "text": question}]},
            {"role": "assistant", "content": [{"type": "text", "text": answer}]},
        ]
        processor.apply_chat_template(messages, tokenize=True, return_dict=True, processor_kwargs=dict(options))
    return (time.process_time() - started) / len(sample)


def warm(folder: Path) -> None:
    """Into the page cache, so that neither side waits for the disk."""
    for path in folder.glob("*.jpg"):
        path.read_bytes()


def show(name: str, ours: str, theirs: str, ratio: float) -> None:
    print(f"{name:<34}{ours:>26}   {theirs:<34}{ratio:>8.2f}x", flush=True)


def rows_a_second(model: str, data: Path, rows: int) -> None:
    baseline = processor_seconds(model, data, 500)
    others = workloads.write_repeated(data, "tagged.jsonl", rows)
    others.write_text(others.read_text().replace('"assistant", "content": "', '"assistant", "content": "<b>'))
    scan = "scan --max-length 4096"
    for name, text, path in (
        (scan, scan, data),
        ("count", "count", data),
        ("scan, every row the long way", scan, others),
    ):
        warm(data.parent)
        each = command(text, path, "--model", model, "--jobs", 1).cpu / rows
        show(name, f"{1 / each:,.0f} rows/s", f"real processor {1 / baseline:,.0f} rows/s", baseline / each)


def start_up(model: str, data: Path, rows: int) -> None:
    small = workloads.write_repeated(data, "small.jsonl", 100)
    ours, theirs = command("scan --model qwen2.5-vl", small, repeats=9), python("-c", LOAD_PROCESSOR, model, repeats=3)
    show(
        "100 rows, preset", f"{ours.wall:.2f} s", f"loading the processor {theirs.wall:.2f} s", theirs.wall / ours.wall
    )


def stored_rows(model: str, data: Path, rows: int) -> None:
    for path, parse in zip(
        workloads.write_stored(data.parent, max(rows * 3 // 10, 1000)), (PARSE_JSONL, PARSE_PARQUET), strict=True
    ):
        ours, theirs = (
            command("scan --max-length 4096 -m qwen2.5-vl -j 1", path, repeats=3),
            python("-c", parse, path, repeats=3),
        )
        show(
            f"stored rows, {path.suffix[1:]}",
            f"{ours.cpu:.1f} s",
            f"parsing alone {theirs.cpu:.1f} s",
            ours.cpu / theirs.cpu,
        )
        path.unlink()


def videos(model: str, data: Path, rows: int) -> None:
    clips = workloads.write_videos(data.parent, 200)
    baseline = processor_seconds(model, clips, 2, fps=2)
    each = command("scan --max-length 32768 --fps 2 --jobs 1", clips, "--model", model).cpu / 200
    show("one-minute videos", f"{1 / each:,.1f} rows/s", f"real processor {1 / baseline:,.2f} rows/s", baseline / each)


def two_workers(model: str, data: Path, rows: int) -> None:
    large = workloads.write_repeated(data, "large.jsonl", 20 * rows)
    one, two = (command("scan --max-length 4096", large, "--model", model, "--jobs", jobs) for jobs in (1, 2))
    show(f"two workers, {20 * rows:,} rows", f"{two.wall:.1f} s", f"one worker {one.wall:.1f} s", one.wall / two.wall)
    large.unlink()


def slow_storage(model: str, data: Path, rows: int) -> None:
    ours = python("-c", ON_SLOW_STORAGE, "scan", data, "--max-length", 4096, "--model", model, "--jobs", 1)
    show("5 ms a file", f"{ours.wall:.1f} s", f"a serial reader's waits {rows * DELAY:.0f} s", rows * DELAY / ours.wall)


def growth(model: str, data: Path, rows: int) -> None:
    files = [workloads.write_repeated(data, f"faulty-{times}.jsonl", times * rows, 1 / 3) for times in (1, 10)]
    few, many = (command("scan --max-length 4096 -m qwen2.5-vl -j 1 --format json", path, status=1) for path in files)
    show("10x the rows, a third faulty", f"{many.cpu:.1f} s", f"{few.cpu:.1f} s", many.cpu / few.cpu)
    show("  peak memory", f"{many.megabytes:.0f} MB", f"{few.megabytes:.0f} MB", many.megabytes / few.megabytes)


PARTS = {
    part.__name__: part for part in (rows_a_second, start_up, stored_rows, videos, two_workers, slow_storage, growth)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="a Qwen2.5-VL processor folder or Hub id")
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    compileall.compile_dir(Path(vllint.__file__).parent, quiet=1)  # as pip install does
    print(f"{options.rows:,} rows; {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as folder:
        data = workloads.write_chats(Path(folder), options.model, options.rows, options.rows)
        for name in options.only:
            warm(Path(folder))
            PARTS[name](options.model, data, options.rows)


if __name__ == "__main__":
    main()
