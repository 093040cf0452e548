"""The precision and recall of --similar, and its speed beside cleanvision's check for duplicates.

python benchmarks/similar.py FOLDER...
python benchmarks/similar.py FOLDER --cleanvision PYTHON

Each FOLDER holds real photographs or scans. Two of them count as different unless their bytes are the same.
PYTHON is an interpreter that has cleanvision.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from pages import COPIES, PAGES, saved
from PIL import Image, ImageOps
from timing import Runner

HAND_OVER = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
CLEANVISION = """
import sys, cleanvision
lab = cleanvision.Imagelab(sys.argv[1])
lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, n_jobs=int(sys.argv[2]), verbose=False)
print(int(lab.issues.filter(like="is_").any(axis=1).sum()))
"""


def write_rows(path: Path, names: list[str]) -> None:
    """Write a row for each image. All ask the same, so that every image is a candidate for every other."""
    with open(path, "w") as file:
        file.writelines(
            json.dumps({"question": "What is it?", "answer": "This.", "image": name}) + "\n" for name in names
        )


def images_in(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.resolve().iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        sys.exit(f"{folder} holds no JPEG or PNG")
    return list({hash(path.read_bytes()): path for path in paths}.values())


def photograph(path: Path, side: int) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (side, side))
    image = ImageOps.exif_transpose(image).convert("RGB")
    image.thumbnail((side, side))
    return image


def accuracy(runner: Runner, name: str, count: int, draw: Callable[[int], Image.Image], form: str) -> None:
    """Print precision and recall. The even images are the eval set; training has the odd ones, and copies of all."""
    (folder := runner.folder / name).mkdir(exist_ok=True)
    held_out, training = [], []
    for number in range(count):
        original = f"{number}.{form}"
        (training if number % 2 else held_out).append((original, number, "original"))
        training += [(f"{number}-{index}", number, sort) for index, sort in enumerate(COPIES)]
        makers = {f"{number}-{index}": copy for index, copy in enumerate(COPIES.values())}
        makers[original] = lambda drawn: saved(drawn, form, quality=95, compress_level=1)
        if absent := [file for file in makers if not (folder / file).exists()]:
            image = draw(number)
            for file in absent:
                (folder / file).write_bytes(makers[file](image))
    for path, files in (("eval.jsonl", held_out), ("train.jsonl", training)):
        write_rows(folder / path, [file for file, _, _ in files])
    flags = "--select", "eval-overlap", "--similar", "--format", "json", "--model", "qwen3-vl"
    runner.vllint("scan", folder / "train.jsonl", "--eval", folder / "eval.jsonl", *flags)
    right, wrong, confused = Counter[str](), Counter[str](), set()
    for finding in json.loads(runner.output.read_bytes())["findings"]:
        _, number, sort = training[finding["row"]]
        matched = held_out[finding["related"][0]["row"]][1]
        (right if matched == number else wrong)[sort] += 1
        confused |= {(number, matched)} if matched != number else set()
    copies = len(held_out) * len(COPIES)
    precision = right.total() / max(right.total() + wrong.total(), 1)
    print(f"{name}: precision {precision:.1%}, recall {right.total() / copies:.1%}", end=" ")
    print(f"({copies:,} copies, {len(training) - copies:,} other images)")
    for sort in ("original", *COPIES):
        if wrong[sort] or (sort in COPIES and right[sort] < len(held_out)):
            planted = len(held_out) if sort in COPIES else 0
            print(f"    {sort}: found {right[sort]} of {planted}, and {wrong[sort]} wrongly")
    if confused:
        print(f"    taken for each other, by their places: {sorted(confused)[:20]}")
    sys.stdout.flush()


def crops(photos: list[Path], count: int) -> Iterator[bytes]:
    """Yield JPEGs of the size of COCO's. One in fifty is followed by a smaller copy."""
    chance = random.Random(0)
    for index, path in enumerate(photos):
        image = photograph(path, 1600)
        for number in range(index, count, len(photos)):
            width, height = (side * chance.uniform(0.4, 0.8) for side in image.size)
            left, top = chance.uniform(0, image.width - width), chance.uniform(0, image.height - height)
            crop = image.resize((640, round(640 * height / width)), box=(left, top, left + width, top + height))
            crop = ImageOps.mirror(crop) if chance.random() < 0.5 else crop
            yield saved(crop, "JPEG", quality=85)
            if number % 50 == 0:
                yield COPIES["3/4, bicubic, JPEG 75"](crop)


def speed(runner: Runner, photos: list[Path], count: int, python: str) -> None:
    """Print how many images vllint and cleanvision check in a second."""
    (folder := runner.folder / "crops").mkdir(exist_ok=True)
    names = []
    for number, data in enumerate(crops(photos, count)):
        names.append(f"crops/{number}.jpg")
        (runner.folder / names[-1]).write_bytes(data)
    write_rows(runner.folder / "crops.jsonl", names)
    flags = "--extend-select", "duplicate-row", "--similar", "--model", "qwen3-vl", "--format", "json", "--jobs", 1
    found = {}

    def ours():
        cost = runner.vllint("scan", "crops.jsonl", *flags)
        found["vllint"] = f"{len(json.loads(runner.output.read_bytes())['findings'])} later copies"
        return cost

    def theirs():
        cost = runner.python("-c", HAND_OVER, python, "-c", CLEANVISION, folder, 1)
        found["cleanvision"] = f"{runner.output.read_text().split()[-1]} images in sets"
        return cost

    costs = dict(zip(("vllint", "cleanvision"), runner.means(ours, theirs), strict=True))
    print(f"{len(names):,} JPEGs, of which {len(names) - count} are copies; one worker, with start-up")
    for name, cost in costs.items():
        print(f"    {name}: {len(names) / cost.cpu:,.0f} for each second of CPU; found {found[name]}")
    print(f"    {costs['cleanvision'].cpu / costs['vllint'].cpu:.1f} times as quick")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*", metavar="FOLDER")
    parser.add_argument("--most", type=int, help="images of each folder")
    parser.add_argument("--pages", type=int, default=60, help="drawn pages of each kind")
    parser.add_argument("--cleanvision", metavar="PYTHON", help="measure speed instead, on crops from the first FOLDER")
    parser.add_argument("--images", type=int, default=10_000, help="for the speed")
    parser.add_argument("--keep", type=Path, help="keep the images here, to use them again")
    arguments = parser.parse_args()
    if arguments.cleanvision and not arguments.folders:
        parser.error("--cleanvision needs a FOLDER")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (arguments.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        runner = Runner(folder, folder / "output")
        if arguments.cleanvision:
            speed(runner, images_in(arguments.folders[0]), arguments.images, arguments.cleanvision)
            return
        for photos in arguments.folders:
            paths = images_in(photos)[: arguments.most]
            accuracy(
                runner, photos.name, len(paths), lambda number, paths=paths: photograph(paths[number], 1200), "JPEG"
            )
        if arguments.pages:
            for name, draw in PAGES.items():
                accuracy(runner, name, arguments.pages, draw, "PNG")


if __name__ == "__main__":
    main()
