"""Seeded rows with ms-swift's grounding `objects`, and what vllint makes of rows in the terms of real_swift.py."""

import json
import random
import subprocess
from pathlib import Path

from support.rows import chat

IMAGES = ("640x480.png", "1237x311.png", "20x20.png")
_REFS = ("cat", "the red hill ", "猫", "", "a {b}\n", "<bbox>")
_WORDS = ("", " ", "\n", " and ", ".", ", at")


def grounded_row(rng, is_wild):
    """Make a row with `objects`. Unless `is_wild`, each key has one type in all rows, so they load as structs."""

    def text(tags):
        return "".join(rng.choice(_WORDS) + rng.choice(("<bbox>", "<ref-object>")) for _ in range(tags)) + "."

    images = rng.sample(IMAGES, rng.choice((0, 1, 1, 1, 2, 3)))
    sizes = [rng.choice((4,) * 14 + (2, 2, 2, 3, 5, 0)) for _ in range(rng.randrange(4))]
    boxes = [[rng.choice((rng.randrange(12), rng.randrange(-9, 1300))) for _ in range(size)] for size in sizes]
    objects = {"ref": rng.sample(_REFS, rng.randrange(4)), "bbox": boxes}
    if rng.random() < 0.3:
        objects["bbox_type"] = rng.choice(("real", "norm1", "norm1000"))
    if rng.random() < 0.4:
        objects["image_id"] = [rng.randrange(-2, 3) for _ in range(rng.randrange(4))]
    if is_wild and rng.random() < 0.5:
        objects = rng.choice((
            None, {}, [], [objects], json.dumps([objects]), json.dumps(objects), "a cat",
            {"ref": ["cat"]}, {"bbox": boxes},
            objects | {"bbox": None}, objects | {"bbox": [1, 2, 3, 4]}, objects | {"bbox": [["1", "2", "3", "4"]]},
            objects | {"bbox": [[1, None]]}, objects | {"bbox": [[1, None, 3, 4]]}, objects | {"ref": "cat"},
            objects | {"ref": [7, None]}, objects | {"ref": 7}, objects | {"ref": None}, objects | {"image_id": 0},
            objects | {"image_id": 1}, objects | {"image_id": ["0"]}, objects | {"category": [3]},
            objects | {"bbox": [[0.125, 0.3, 0.5, 0.99]], "bbox_type": "norm1"},
        ))  # fmt: skip
    return chat(
        "<image>" * len(images) + text(rng.randrange(3)), text(rng.randrange(5)), images=images, objects=objects
    )


def grounded_rows(seed, number, is_wild):
    rng = random.Random(seed)
    return [grounded_row(rng, is_wild) | {"channel": str(index)} for index in range(number)]


def real_outcomes(python, runs):
    command = [python, "-P", Path(__file__).with_name("real_swift.py"), json.dumps(runs, default=str)]
    return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1])


def outcomes(vllint, *arguments):
    """Return vllint's length for each row, or "deleted" or "raises"; None if it has neither a length nor a fault."""
    results = [line["length"] for line in vllint("count", *arguments).lines]
    for finding in vllint("scan", *arguments, "--format", "json").findings:
        if finding["rule"] == "dropped-row":
            results[finding["row"]] = "deleted"
        elif finding["rule"] == "trainer-crash" and finding["severity"] == "error":
            results[finding["row"]] = "raises"
    return results
