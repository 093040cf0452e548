from vllint.measure.measurement import AnyRow
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.media.faults import about, not_opened


def check(row: AnyRow) -> Results:
    for item in row.items:
        if item.fault is not None:
            if item.fault.cause == "oversized":
                yield about(row, item, item.fault.reason)
            yield from not_opened(item.fault, "missing", "unreadable")
        elif item.rejection is not None and item.rejection.cause == "geometry" and item.info is not None:
            reason = f"is {item.info.width}x{item.info.height} and {item.rejection.reason}"
            yield about(row, item, reason)._replace(remedy=item.rejection.remedy or None, by_model=True)


RULE = Rule(
    name="media-geometry",
    severity="error",
    summary="The processor rejects the item's size",
    doc="""
    Qwen's processors raise on an aspect ratio over 200 and on a sampled clip of one frame. Pillow raises
    on more than 178,956,970 pixels.
    """,
    remedy="Crop, pad or shrink the file.",
    failing=Example(chat_row(images=["6000x28.png"])),
    passing=Example(chat_row(images=["5600x28.png"])),
    chat=check,
    stored=check,
    stops_loading=True,
)
