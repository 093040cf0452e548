from collections.abc import Iterator

from vllint.core.findings import DraftFinding, Failure, Unchecked
from vllint.data.containers.base import Source
from vllint.data.dialects.forms import Form, form_of
from vllint.measure.row import AnyRow, ChatRow, Context, Item
from vllint.measure.structure import Structure, TemplateRefusal
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.loader import LoadedFile
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Observer, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.length import reports
from vllint.rules.media import about

_FORMS: dict[Form, tuple[str, str]] = {
    "pairs": (
        "turns that are stored as pairs of a question and an answer",
        "Write them as turns, and mark each image's place.",
    ),
    "struct": ("turns that are stored as a struct of lists", "Store them as a list of turns."),
    "bare": ("a row that is a bare list of turns", "Put each list into an object, under the trainer's key for turns."),
    "pack": ("a pack, which is a list of rows", "Write each of its rows by itself."),
}


def check_structure(structure: Structure) -> Results:
    trainer = structure.trainer
    if found := form_of(structure.written):
        yield from _refusal(trainer, *found)
    if trainer.model.template and trainer.is_compared and not structure.reading.stop:
        outline = structure.outline
        if isinstance(outline, TemplateRefusal):
            remedy = "Change the turns so that the model's template takes them."
            yield DraftFinding(outline.detail, remedy=remedy, last_resort=True, effect="raises")


def _refusal(trainer: Trainer, form: Form, column: str = "") -> Results:
    if form not in trainer.loader.reads_forms:
        what, remedy = _FORMS[form]
        yield DraftFinding(f"the trainer refuses {what}", column or None, remedy=remedy, effect="needs converting")


def check_media(item: Item, failure: Failure, row: AnyRow) -> Results:
    if row.context.trainer.media.ignores_unsupported_kinds and failure == row.context.family.takes_none(item.kind):
        finding = about(row, item, f"{failure.reason}, so the row is trained on without it")
        yield finding._replace(remedy=failure.remedy, rests_on_model=True, effect="corrupts")
    elif failure.cause == "library":
        yield about(row, item, failure.reason)._replace(remedy=failure.remedy, rests_on_model=True)


def check_doubt(item: Item, row: AnyRow) -> Results:
    if item.info is None or not item.info.flaw or item.failure:
        return ()
    if (doubt := row.context.trainer.media.possible_failure(item.info)) is None:
        return ()
    if doubt.cause == "skipped":
        return [Unchecked(doubt.reason)]
    return [about(row, item, doubt.reason)._replace(remedy=doubt.remedy, warning=True)]


def check(row: ChatRow) -> Results:
    return (
        ()
        if row.processor_error is None
        else [DraftFinding(f"the processor raised {row.processor_error}", last_resort=True)]
    )


def observer(_: Source, context: Context) -> Observer | None:
    if (take := context.trainer.loader.note_taker()) is None:
        return None
    return lambda _, row, __: take(row.structure.sample) if type(row) is ChatRow else None


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    """Files that no config lists are not known to be trained on together."""
    for run in [[one for one in files if one.is_training], *([one] for one in files if not one.is_listed)]:
        loaded = {
            LoadedFile(
                one.context.trainer.loader, one.dataset, one.tally.rows - one.tally.unloaded_rows, one.notes
            ): one
            for one in run
        }
        for file, finding in run[0].context.trainer.loader.check_together(list(loaded)) if run else ():
            yield Conclusion(loaded[file], finding)


RULE = Rule(
    name="trainer-crash",
    severity="error",
    summary="The data is sound, but the trainer or library is known to crash on it",
    doc="""
    transformers 5.27 can't load a BMP, a TIFF or an animation from a path, refuses to sample a list of
    frames, and at some frame counts samples past the end of a Qwen2 or Qwen2.5 clip. Under
    `--engine processor`, anything else that the processor raises on is reported here; under
    `vllint dry-run`, whatever your own trainer raises on. So is a conversation that the model's chat template
    refuses, as Gemma 3's does two user turns in a row, and media of a kind that the model does not take.

    LLaMA-Factory 0.9.5 raises on typed content, on an image URL, and for Qwen3-VL on a video after the
    first turn or on two videos of different lengths. It can't join a dataset of paths with one of embedded
    images, nor take media that first appear after 1,000 rows without any. TRL 1.20 raises on
    `conversations`. verl 0.9.1 raises on a row over its limit, and for SFT on media given as bare paths. Before
    5.15, transformers raises on a Qwen3-VL clip with a side under 32 pixels.

    None of these three, nor ms-swift, takes turns as a struct of lists, a bare list of turns or a pack. Only ms-swift
    takes pairs of a question and an answer, and not from `texts`; only qwen-vl-finetune takes a pack.

    Pillow refuses a PNG whose compressed text unpacks to more than 1 MB. With `--decode`, an MPEG-TS video in
    which torchcodec can't seek is found too. transformers loads HEIC and AVIF from a path only from 5.20, or AVIF
    before 5.6. decord can't read AV1, a GIF, or a WebM that was written as a stream. Where training may have either
    video reader, what only one of them fails on is a warning.

    ms-swift raises on grounding `objects` whose `image_id` names no image, or whose boxes are not numbers.
    """,
    remedy="Change the row or the settings so that the processor takes it.",
    failing=Example(chat_row(images=["448x512.bmp"])),
    passing=Example(chat_row()),
    media=check_doubt,
    failed_media=check_media,
    length=reports("run"),
    structure=check_structure,
    chat=check,
    pack=lambda row: _refusal(row.context.trainer, "pack"),
    dataset=DatasetCheck(finish, observer),
    chat_only=True,
    stops_loading=True,
)
