"""vllint's rows a second beside a plain loop over the real processor, from one run.

python benchmarks/throughput.py --model Qwen/Qwen2.5-VL-3B-Instruct
"""

import argparse
import io
import json
import os
import platform
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

WORDS = ["the", "a", "cat", "dog", "sits", "runs", "near", "under", "red", "wooden", "table", "window", "and", "with"]


def write_dataset(folder: Path, rows: int) -> Path:
    """Each row has its own 640x480 JPEG file and about 300 tokens of text."""
    chance, picture = random.Random(0), io.BytesIO()
    Image.frombytes("RGB", (40, 30), chance.randbytes(3600)).resize((640, 480)).save(picture, "JPEG")
    with open(folder / "data.jsonl", "w") as data:
        for index in range(rows):
            (folder / f"{index}.jpg").write_bytes(picture.getvalue())
            question, answer = (" ".join(chance.choices(WORDS, k=words)) for words in (30, 250))
            turns = [{"role": "user", "content": f"<image>{question}"}, {"role": "assistant", "content": answer}]
            data.write(json.dumps({"messages": turns, "images": [f"{index}.jpg"]}) + "\n")
    return folder / "data.jsonl"


def processor_seconds_per_row(model: str, data: Path, rows: int) -> float:
    """CPU time, without loading the processor."""
    import torch
    from transformers import AutoProcessor

    torch.set_num_threads(1)
    processor = AutoProcessor.from_pretrained(model)
    with open(data) as lines:
        sample = [line for line, _ in zip(lines, range(rows), strict=False)]
    started = time.process_time()
    for row in map(json.loads, sample):
        question, answer = (turn["content"].removeprefix("<image>") for turn in row["messages"])
        image = {"type": "image", "image": str(data.parent / row["images"][0])}
        messages = [
            {"role": "user", "content": [image, {"type": "text", "text": question}]},
            {"role": "assistant", "content": [{"type": "text", "text": answer}]},
        ]
        processor.apply_chat_template(messages, tokenize=True, return_dict=True)
    return (time.process_time() - started) / len(sample)


def vllint_seconds(*arguments: object) -> float:
    """CPU time of the whole command, start-up included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "vllint", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="a Qwen-VL processor folder or Hub id")
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--baseline-rows", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = write_dataset(Path(folder), options.rows)
        seconds = {"real processor": processor_seconds_per_row(options.model, data, options.baseline_rows)}
        for command in ("scan --max-length 4096", "count"):
            total = vllint_seconds(*command.split(), data, "--model", options.model, "--jobs", 1)
            seconds[f"vllint {command}"] = total / options.rows
    print(f"{options.rows:,} rows; {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name, each in seconds.items():
        print(f"{name:<32}{1 / each:>10,.0f} rows/s{seconds['real processor'] / each:>8.1f}x")


if __name__ == "__main__":
    main()
