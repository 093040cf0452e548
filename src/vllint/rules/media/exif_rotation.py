from vllint.measure.row import AnyRow, Item
from vllint.rules.base import Example, Results, Rule, chat_row
from vllint.rules.media import about, not_opened


def check(item: Item, row: AnyRow) -> Results:
    info = item.info
    if info is not None and not (info.rotated or info.mirrored):
        return ()
    media = row.context.trainer.media.for_item(item.options)
    if not media.shows_sideways(item.kind):
        return ()
    if info is None:
        return not_opened(item, "missing", "unreadable")
    if item.ref is None or not isinstance(item.ref.value, str):  # `datasets` turns a table's bytes upright
        return ()
    how = "on its side" if info.rotated else "flipped or upside down"
    loader = media.title if media.opens_with_pillow else f"transformers {media.transformers}"
    return [about(row, item, f"is stored {how}, and {loader} shows it to the model that way")]


RULE = Rule(
    name="exif-rotation",
    severity="warning",
    summary="The trainer would show the model a photo sideways, flipped or upside down",
    doc="""
    A viewer turns the photo by its EXIF tag, so the answer describes it upright. LLaMA-Factory 0.9.5, ms-swift 4.6,
    qwen-vl-utils 0.0.14 and verl 0.9.1 ignore the tag, and so does transformers from 5.6 to 5.19 for a path.
    LLaMA-Factory ignores a video's rotation too. In a video, only quarter turns are found.
    """,
    remedy="Save the file upright, for example with PIL.ImageOps.exif_transpose.",
    failing=Example(chat_row(images=["turned-448x512.jpg"]), "--trainer swift", "the photo has EXIF orientation 6"),
    passing=Example(chat_row(images=["turned-448x512.jpg"]), "--trainer hf", "the photo has EXIF orientation 6"),
    media=check,
    chat_only=True,
)
