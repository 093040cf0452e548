from vllint.measure.measurement import AnyRow
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.media.faults import about, not_opened


def check(row: AnyRow) -> Results:
    for item in row.items:
        if item.fault is not None:
            if item.fault.cause == "unreadable":
                yield about(row, item, item.fault.reason)
            yield from not_opened(item.fault, "missing")
        elif item.rejection is not None and item.rejection.cause == "damage":
            yield about(row, item, item.rejection.reason)


RULE = Rule(
    name="unreadable-media",
    severity="error",
    summary="The file is empty, cut short, or not the media that it claims to be",
    doc="""
    A JPEG, PNG, WebP, GIF or video that was cut short is found from its structure, and so are HTML
    pages and Git LFS pointers. Bytes after the end of an image are harmless. Damage in the middle of a
    file needs `--decode`.
    """,
    remedy="Fetch or export the file again.",
    failing=Example(chat_row(images=["half-of-448x512.jpg"]), given="the file is the first half of a JPEG"),
    passing=Example(chat_row(images=["448x512.jpg"])),
    chat=check,
    stored=check,
    stops_loading=True,
)
