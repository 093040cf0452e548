"""Rows with seeded boxes in a given frame."""

import json
import random

from support.media import write_image
from support.rows import chat

SMALL = ((640, 480), (500, 375), (427, 640), (320, 240), (800, 600))
LARGE = ((1920, 1080), (1600, 1200), (1200, 1600))


def grounded(folder, sizes, frame, count=200, within=(0, 1), question="Where?"):
    """Make rows with a box each, `within` that part of each side. `frame` maps an image's size to the frame's."""
    chance, rows = random.Random(0), []
    names = {size: f"{size[0]}x{size[1]}.jpg" for size in sizes}
    for name in (name for name in names.values() if not (folder / name).exists()):
        write_image(folder, name)
    for size in chance.choices(sizes, k=count):
        xs, ys = (sorted(chance.sample(range(int(side * within[0]), int(side * within[1])), 2)) for side in frame(size))
        answer = json.dumps({"bbox_2d": [xs[0], ys[0], xs[1], ys[1]]})
        rows.append(chat(f"<image>{question}", answer, images=[names[size]]))
    return rows


def in_pixels(size):
    return size


def in_thousand(_):
    return 1000, 1000
