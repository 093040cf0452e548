"""How often `box-frame` names a wrong frame, and how often it blames a right one, on boxes that people drew.

python benchmarks/box_frames.py IMAGES LABELS

LABELS has a text file for each image under IMAGES, in YOLO's form: a class, a centre and a size in 0 to 1.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from PIL import Image
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

import vllint

Labelled = tuple[tuple[int, int], list[tuple[float, ...]]]  # an image's size, and its boxes' corners in 0 to 1

FRAMES = {
    "pixels": lambda width, height: (width, height),
    "resized": lambda width, height: smart_resize(height, width, 28, 56 * 56, 12_845_056)[::-1],
    "1000": lambda width, height: (1000, 1000),
}
# A model, the frame that the boxes are in, and whether that is the model's.
CASES = [
    ("qwen3-vl", "1000", True),
    ("qwen2.5-vl", "resized", True),
    ("qwen3-vl", "pixels", False),
    ("qwen3-vl", "resized", False),
    ("qwen2.5-vl", "1000", False),
]


def labelled(images: Path, labels: Path) -> list[Labelled]:
    """Read the size and the boxes of each image that has any."""
    texts, result = {path.stem: path.read_text() for path in labels.rglob("*.txt")}, []
    for path in sorted(images.rglob("*.jpg")):
        lines = ([float(word) for word in line.split()[1:5]] for line in texts.get(path.stem, "").splitlines())
        if boxes := [(max(x - w / 2, 0), max(y - h / 2, 0), x + w / 2, y + h / 2) for x, y, w, h in lines]:
            with Image.open(path) as image:
                result.append((image.size, boxes))
    return result


def row(folder: Path, image: Labelled, scale: float, frame: str) -> dict[str, object]:
    """Return a row with the boxes in this frame. Only the image's size matters, so a blank one is drawn."""
    width, height = (round(side * scale) for side in image[0])
    if not (path := folder / f"{width}x{height}.png").exists():
        Image.new("1", (width, height)).save(path)
    sides = 2 * FRAMES[frame](width, height)
    boxes = [[round(min(share, 1) * side) for share, side in zip(box, sides, strict=True)] for box in image[1]]
    return {"question": "Find them.", "answer": json.dumps([{"bbox_2d": box} for box in boxes]), "image": str(path)}


def outcome(rows: list[dict[str, object]], model: str, frame: str) -> str:
    """Scan the rows, and say whether vllint named their frame, another frame, or none."""
    findings = vllint.scan(rows, model=model, select="box-frame,box-range").findings
    if named := next((finding.actual for finding in findings if finding.rule == "box-frame"), None):
        # Within the limits, the two frames of pixels differ by under 14 pixels.
        return "named" if (named == "1000") == (frame == "1000") else "misnamed"
    return "box-range alone" if any("outside" in finding.message for finding in findings) else "quiet"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--draws", type=int, default=20, help="datasets of each sort")
    arguments = parser.parse_args()
    images, chance = labelled(arguments.images, arguments.labels), random.Random(0)
    print(f"{len(images):,} images with {sum(len(boxes) for _, boxes in images):,} boxes")
    with tempfile.TemporaryDirectory() as folder:
        for model, frame, is_right in CASES:
            for count in (20, 100):
                for scale in (0.5, 1, 1.6, 4):
                    rows = [row(Path(folder), image, scale, frame) for image in images]
                    tally = Counter(outcome(chance.sample(rows, count), model, frame) for _ in range(arguments.draws))
                    case = f"{model}, {frame} ({'right' if is_right else 'wrong'}), {count} rows, sides x{scale}"
                    print(f"{case}: {dict(tally)}", flush=True)


if __name__ == "__main__":
    main()
