from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.dialects.sample import dotted
from vllint.measure.row import AnyRow, Item
from vllint.media.analysis import Analyzed
from vllint.rules.base import Example, Results, Rule, chat_row
from vllint.rules.media import UNNAMED, UNUSABLE


def check(item: Item, _: AnyRow) -> Results:
    if item.kind != "image":
        return ()
    if item.ref is None:
        return [UNNAMED]
    if not isinstance(item.info, Analyzed) or item.info.is_damaged:
        return [Unchecked(item.failure.reason) if item.failure and item.failure.cause == "skipped" else UNUSABLE]
    if colour := item.info.colour:
        return [DraftFinding(f"{item.label} is blank: all of it is {colour}", dotted(item.ref.at))]
    return ()


RULE = Rule(
    name="blank-image",
    severity="warning",
    summary="An image is all one colour, or transparent",
    doc="""
    A failed render, crop or screenshot leaves such a file, and its row teaches the model to make things up. An image is
    blank if no channel varies by more than 8 of 255 levels, so a page with one small word is not. A JPEG is decoded
    only if its file is small enough to be blank; `--decode` also finds a blank one that noise has made large.
    """,
    remedy="Make the picture again, or delete the row.",
    failing=Example(chat_row(images=["white-448x512.png"]), "--extend-select quality"),
    passing=Example(chat_row(), "--extend-select quality"),
    media=check,
    is_advice=True,
    analyses="blankness",
)
