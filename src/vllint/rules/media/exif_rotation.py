from vllint.measure.row import AnyRow, Item
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.media import about, not_opened


def check(item: Item, row: AnyRow) -> Results:
    trainer = row.context.trainer
    if (item.info is None or (item.info.rotated and _is_named(item))) and trainer.shows_sideways(item.kind):
        yield from not_opened(item, "missing", "unreadable")
        if item.info is not None:
            loader = trainer.title if trainer.opens_with_pillow else f"transformers {trainer.transformers}"
            yield about(row, item, f"is stored on its side, and {loader} shows it to the model that way")


def _is_named(item: Item) -> bool:
    """Bytes in a table are turned upright by `datasets` before the trainer sees them."""
    return item.ref is not None and isinstance(item.ref.value, str)


RULE = Rule(
    name="exif-rotation",
    severity="warning",
    summary="The trainer would show the model a rotated photo sideways",
    doc="""
    A viewer turns the photo by its EXIF tag, so the answer describes it upright. LLaMA-Factory 0.9.5,
    ms-swift 4.6, qwen-vl-utils 0.0.14 and verl 0.9.1 ignore the tag, and so does transformers from 5.6 to
    5.19 for a path. LLaMA-Factory ignores a video's rotation too. Only quarter turns are found.
    """,
    remedy="Save the file upright, for example with PIL.ImageOps.exif_transpose.",
    failing=Example(chat_row(images=["turned-448x512.jpg"]), "--trainer swift", "the photo has EXIF orientation 6"),
    passing=Example(chat_row(images=["turned-448x512.jpg"]), "--trainer hf", "the photo has EXIF orientation 6"),
    media=check,
    chat_only=True,
)
