from vllint.core.findings import Failure
from vllint.measure.row import AnyRow, Item
from vllint.media.kinds.audio_outline import CUT_BUT_LOADS
from vllint.rules.base import Example, Results, Rule, chat_row
from vllint.rules.media import about, not_opened


def check(item: Item, failure: Failure, row: AnyRow) -> Results:
    if failure is CUT_BUT_LOADS:
        yield about(row, item, failure.reason)._replace(effect="corrupts")
    elif failure.cause == "unreadable":
        yield about(row, item, failure.reason)._replace(remedy=failure.remedy)
    yield from not_opened(item, "missing")


RULE = Rule(
    name="unreadable-media",
    severity="error",
    summary="The file is empty, cut short, or not the media that it claims to be",
    doc="""
    vllint finds a JPEG, PNG, WebP, GIF, video or audio file that was cut short from its structure, without decoding it.
    It also finds HTML pages and Git LFS pointers. Bytes after the end of an image are harmless. Damage in the middle of
    a file needs `--decode`. HEIC is reported wherever Pillow opens the image, since no trainer registers pillow-heif.
    """,
    remedy="Fetch or export the file again.",
    failing=Example(chat_row(images=["half-of-448x512.jpg"]), given="the file is the first half of a JPEG"),
    passing=Example(chat_row(images=["448x512.jpg"])),
    failed_media=check,
    stops_loading=True,
    depends_on="files",
    fails_in_decoding=True,
)
