from vllint.findings import DraftFinding, Failure
from vllint.measure.row import AnyRow, ChatRow, Item
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.length import reports
from vllint.rules.media import about


def check_media(item: Item, failure: Failure, row: AnyRow) -> Results:
    if failure.cause == "library":
        yield about(row, item, failure.reason)._replace(remedy=failure.remedy, rests_on_model=True)


def check(row: ChatRow) -> Results:
    return () if row.real_error is None else [DraftFinding(f"the processor raised {row.real_error}", last_resort=True)]


RULE = Rule(
    name="trainer-crash",
    severity="error",
    summary="The data is sound, but the trainer or library is known to crash on it",
    doc="""
    transformers 5.27 can't load a BMP, a TIFF or an animation from a path, refuses to sample a list of
    frames, and at some frame counts samples past the end of a Qwen2 or Qwen2.5 clip. Under
    `--engine processor`, anything else that the processor raises on is reported here; under
    `vllint dry-run`, whatever your own trainer raises on.

    LLaMA-Factory 0.9.5 raises on typed content, on an image URL, and for Qwen3-VL on a video after the
    first turn or on two videos of different lengths. TRL 1.20 raises on `conversations`. verl 0.9.1 raises
    on a row over its limit, and for SFT on media given as bare paths. Before 5.15, transformers raises on
    a Qwen3-VL clip with a side under 32 pixels.
    """,
    remedy="Change the row or the settings so that the processor takes it.",
    failing=Example(chat_row(images=["448x512.bmp"])),
    passing=Example(chat_row()),
    failed_media=check_media,
    length=reports("run"),
    chat=check,
    chat_only=True,
    stops_loading=True,
)
