from vllint.core.findings import Failure
from vllint.measure.row import AnyRow, Item
from vllint.rules.base import Example, Results, Rule, chat_row
from vllint.rules.media import about, not_opened


def check(item: Item, failure: Failure, row: AnyRow) -> Results:
    if failure.cause == "oversized":
        yield about(row, item, failure.reason)
    elif failure.cause == "geometry" and item.info is not None:
        size = f"{item.info.seconds * 1000:.0f} ms long" if item.info.audio else f"{item.info.width}x{item.info.height}"
        reason = f"is {size} and {failure.reason}"
        yield about(row, item, reason)._replace(remedy=failure.remedy, rests_on_model=True)
    yield from not_opened(item, "missing", "unreadable")


RULE = Rule(
    name="media-geometry",
    severity="error",
    summary="The processor rejects the item's size",
    doc="""
    Qwen's processors raise on an aspect ratio over 200, and on a video that is sampled to one frame. Pillow raises on
    more than 178,956,970 pixels. Audio of a few hundredths of a second gives no token, and the encoder raises.
    """,
    remedy="Crop, pad or shrink the file.",
    failing=Example(chat_row(images=["6000x28.png"])),
    passing=Example(chat_row(images=["5600x28.png"])),
    failed_media=check,
    stops_loading=True,
    compares_counts=True,
)
