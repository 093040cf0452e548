import re

from vllint.dialects.sample import dotted
from vllint.findings import DraftFinding, Unchecked
from vllint.measure.length import in_items
from vllint.measure.row import ChatRow
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row

_BOX = re.compile(r"""(?:<\|box_start\|>|<box>|bbox(?:_2d)?\\?["']\s{0,8}:)([-\d.,\s()\[\]]{7,200})""")
_MARKS = ("<|box_start|>", "<box>", "bbox")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def check(row: ChatRow) -> Results:
    for one in row.texts if row.items else ():
        for match in _BOX.finditer(one.text) if "box" in one.text else ():
            box = [float(number) for number in _NUMBER.findall(match[1])[:4]]
            if len(box) < 4:
                continue
            frames = _frames(row)
            if frames is None:
                obstacle = in_items(row.items)
                yield Unchecked(obstacle.reason if obstacle else "the image's size is unknown")
                return
            if min(box) < 0 or not any(
                max(box[::2]) <= w + slack and max(box[1::2]) <= h + slack for w, h, slack in frames
            ):
                width, height, _ = frames[0]
                scale = row.context.family.box_scale
                frame = f"0 to {scale}" if scale else f"the resized image's {width}x{height} pixels"
                corners = ", ".join(f"{number:g}" for number in box)
                yield DraftFinding(
                    f"the box [{corners}] lies outside this model's frame, {frame}", dotted(one.at), rests_on_model=True
                )
                return


def _frames(row: ChatRow) -> list[tuple[int, int, int]] | None:
    """Width, height and slack. A box in the file's own pixels may overshoot by what rounding took off."""
    family = row.context.family
    if family.box_scale is not None:
        return [(family.box_scale, family.box_scale, 0)]
    grids = [(item.kind, item.layout.grid) for item in row.items if item.layout and item.layout.grid]
    if len(grids) < len(row.items):
        return None
    return [(w * family.patch(kind), h * family.patch(kind), family.patch(kind)) for kind, (_, h, w) in grids]


RULE = Rule(
    name="box-range",
    severity="warning",
    summary="A grounding box lies outside the model's coordinate frame",
    doc="""
    Qwen2-VL and Qwen3-VL use 0 to 1000; Qwen2.5-VL uses the pixels of the resized image. Boxes are read
    from `bbox_2d` and `bbox` in JSON answers, `<|box_start|>` and `<box>`. A box in the wrong frame that
    happens to fit can't be told.
    """,
    remedy="Convert the coordinates to the model's frame.",
    failing=Example(chat_row(answer='{"bbox_2d": [10, 20, 1800, 900]}')),
    passing=Example(chat_row(answer='{"bbox_2d": [10, 20, 940, 830]}')),
    text=check,
    triggers=_MARKS,
)
