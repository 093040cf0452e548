"""What the rules that compare rows cost: CPU time beside a plain scan, or peak memory.

python benchmarks/comparing.py --model Qwen/Qwen2.5-VL-3B-Instruct
python benchmarks/comparing.py --memory 100000 1000000
python benchmarks/comparing.py --keys 10000000
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import chats
import numpy as np
from PIL import Image
from timing import Runner
from workloads import LIMIT, Workloads

import media
from vllint.core.settings import Settings
from vllint.rules.advice import duplicate_row
from vllint.rules.duplicates.content import RowKey, key_of
from vllint.rules.duplicates.copies import crowds_of
from vllint.rules.duplicates.ledger import MASK

EXACT = "--extend-select", "duplicate-row,conflicting-answers", "--eval", "eval.jsonl"
ALL = "--extend-select", "quality", "--eval", "eval.jsonl"
HELD_OUT, LEAKING = 1000, 10


def write_sets(folder: Path, model: str, rows: int) -> None:
    """Write realistic rows, one in a hundred of them twice, and an eval set with some of their images."""
    lines = (folder / Workloads(folder, model).messages(rows)).read_bytes().splitlines(keepends=True)
    (folder / "train.jsonl").write_bytes(b"".join(lines + lines[::100]))
    with open(folder / "eval.jsonl", "w") as file:
        for index in range(HELD_OUT):
            photo = media.photo(index if index < LEAKING else media.ORIGINALS + index)
            media.link(folder, name := f"held-out/{index}.{photo.suffix}", photo)
            file.write(json.dumps(chats.as_messages(chats.realistic(rows + index, images={name: photo}))) + "\n")


def speed(runner: Runner, model: str, rows: int) -> None:
    """Print the CPU time of a scan with and without the rules that compare rows."""
    write_sets(runner.folder, model, rows)
    for name, flags in ((model, ("--model", model, "--max-length", LIMIT)), ("a preset", ("--model", "qwen2.5-vl"))):
        scan = partial(runner.vllint, "scan", "train.jsonl", "--jobs", 1, "--format", "json", *flags)
        plain, exact, everything = runner.means(scan, partial(scan, *EXACT), partial(scan, *ALL))
        by_rule = json.loads(runner.output.read_bytes())["summary"]["by_rule"]
        if by_rule["duplicate-row"]["warnings"] != len(range(0, rows, 100)) or "eval-overlap" not in by_rule:
            sys.exit(f"the scan did not find what was planted: {by_rule}")
        print(f"{rows:,} rows under {name}: a plain scan takes {plain.cpu:.1f} s of CPU")
        for title, cost in (("duplicates, conflicts and leaks", exact), ("with blanks and outliers", everything)):
            print(f"    {title}: {cost.cpu:.1f} s, {cost.cpu / plain.cpu:.2f} times", flush=True)


def memory(runner: Runner, rows: int) -> None:
    """Print the peak memory on rows about 1,000 images. Of ten rows, one is a duplicate and one a conflict."""
    for number in range(1000):
        Image.frombytes("L", (64, 64), random.Random(number).randbytes(64 * 64)).save(runner.folder / f"{number}.png")

    def line(number: int, answer: str) -> str:
        return json.dumps({"question": f"Is it {number}?", "answer": answer, "image": f"{number % 1000}.png"}) + "\n"

    with open(runner.folder / "train.jsonl", "w") as file:
        file.writelines(line(row - 8 * (row % 10 >= 8), "No" if row % 10 == 9 else "Yes") for row in range(rows))
    with open(runner.folder / "eval.jsonl", "w") as file:
        file.writelines(line(row, "Yes") for row in range(2, rows, 1000))
    flags = *ALL, "--model", "qwen3-vl"
    cost = runner.vllint("scan", "train.jsonl", *flags, "--jobs", 1)
    report = runner.output.read_text()
    for rule, every in (("duplicate-row", 10), ("conflicting-answers", 10), ("eval-overlap", 1000)):
        if f"{rule}: {rows // every:,} warnings" not in report:
            sys.exit(f"the scan did not find what was planted:\n{report[-1000:]}")
    print(f"{rows:,} rows: {cost.megabytes:,.0f} MB at peak, {cost.cpu:,.0f} s of CPU", flush=True)


def group_keys(rows: int) -> None:
    """Do all that `duplicate-row` does once the rows are read. One in ten is a duplicate."""

    def notes() -> Iterator[tuple[int, int, list[RowKey]]]:
        for row in range(rows):
            number = row - 9 * (row % 10 == 9)
            key = key_of(str(number))
            yield row, row + 1, [(key, ((key & MASK, f"images/{number:012}.jpg", None),), None, False)]

    file = SimpleNamespace(
        notes=notes,
        is_eval=False,
        scratch=".",
        source=SimpleNamespace(path="x"),
        context=SimpleNamespace(settings=Settings()),
    )
    if sum(1 for _ in duplicate_row.RULE.dataset.finish([file])) != rows // 10:
        sys.exit("the planted duplicates were not all found")


def group_hashes(rows: int) -> None:
    """Search for near hashes as --similar does. One in a hundred has another that differs in three bits."""
    hashes = np.random.default_rng(0).integers(0, 2**64, rows, np.uint64)
    hashes[1::100] = hashes[::100] ^ np.uint64(0b10101 << 30)
    crowds = crowds_of(np.zeros(rows, np.uint64), hashes)
    print(f"{np.mean((crowds[::100] == crowds[1::100]) & (crowds[::100] >= 0)):.1%} of the planted pairs found")


def keys(runner: Runner, rows: int) -> None:
    """Print the cost of the two grouping steps alone, each in a process of its own."""
    for work in (group_keys, group_hashes):
        program = f"import sys; sys.path[:0] = {sys.path[:1]}; import comparing; comparing.{work.__name__}({rows})"
        cost = runner.python("-c", program)
        print(f"{work.__name__}, {rows:,}: {cost.megabytes:,.0f} MB at peak, {cost.cpu:,.0f} s of CPU", flush=True)
        print(runner.output.read_text(), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a processor folder or Hub id")
    parser.add_argument("--rows", type=int, default=100_000, help="a few thousand at least, or none may leak")
    parser.add_argument("--memory", type=int, nargs="+", default=[], metavar="ROWS", help="multiples of 10,000")
    parser.add_argument("--keys", type=int, metavar="ROWS", help="only group so many rows' keys; a multiple of 100")
    parser.add_argument("--folder", type=Path, help="keep the data here, to use it again")
    arguments = parser.parse_args()
    if not (arguments.model or arguments.memory or arguments.keys):
        parser.error("give --model, --memory or --keys")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        runner = Runner(folder, folder / "output")
        if arguments.model:
            speed(
                runner,
                str(Path(arguments.model).resolve()) if Path(arguments.model).exists() else arguments.model,
                arguments.rows,
            )
        for rows in arguments.memory:
            memory(runner, rows)
        if arguments.keys:
            keys(runner, arguments.keys)


if __name__ == "__main__":
    main()
