from collections.abc import Callable, Iterator
from functools import partial

from vllint.core.findings import DraftFinding
from vllint.data.containers.base import Record, Source
from vllint.data.dialects.packs import in_member
from vllint.measure.pack import PackedRow
from vllint.measure.row import AnyRow, Context
from vllint.media.analysis import digest
from vllint.rules.advice.pairs import Pair, in_order, noted
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Observer, Partly, Rule, chat_row
from vllint.rules.duplicates.content import Content, RowKey, key_of, reader_for
from vllint.rules.duplicates.ledger import MASK
from vllint.rules.duplicates.matching import Member, groups

_ASKING = ("user", "stored")


def observer(_: Source, context: Context) -> Observer:
    read, view = reader_for(context), context.trainer.loader.view()

    def observe(record: Record, row: AnyRow, _: list[DraftFinding]) -> list[RowKey] | Partly | None:
        contents = read(row)
        return noted(contents, row_keys(contents, row, partial(view.field, record.value)))

    return observe


def row_keys(contents: list[Content], row: AnyRow, as_stored: Callable[[str], str | None]) -> list[RowKey]:
    """A key for each item. A row without media has one for each question, together with those before it."""
    keys: list[RowKey] = []
    for index, content in enumerate(contents):
        asked = [_key(words, bool(content.media)) for role, words in content.turns if role in _ASKING and words]
        for medium in content.media:
            field = as_stored(in_member(index, medium.field) if type(row) is PackedRow else medium.field)
            keys.append((len(medium.marks), medium.marks, None, (medium.kind, field, asked)))
        if content.is_whole and not content.media:
            system = next((_key(words) for role, words in content.turns if role == "system" and words), None)
            prompt = key_of(content.setting)
            for number, question in enumerate(asked, 1):
                prompt = key_of(f"{prompt} {question}")
                keys.append((prompt, (), None, (system, number == len(asked))))
    return keys


def _key(words: str, is_loose: bool = False) -> int:
    """A digest of words, apart from case and white space. The loose one is quicker, and decides only a remark."""
    data = words.casefold().encode(errors="surrogatepass")
    return digest(data.translate(None, b" \t\r\n") if is_loose else b" ".join(data.split())) & MASK


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    files = sorted(files, key=lambda file: not file.is_eval)  # so each group starts with its eval rows
    if files[0].is_eval and not files[-1].is_eval:
        yield from in_order(files, _pairs(files))


def _pairs(files: list[NotedFile]) -> Iterator[Pair]:
    for group in groups(files, across=True):
        # By content: the first eval row with each question or system prompt, and under "any" the first of all.
        held_out: dict[tuple[int, ...], dict[object, Member]] = {}
        for member in group:
            if not files[member.file].is_eval:
                if (known := held_out.get(member.content)) and (pair := _pair(member, known)):
                    yield pair
            elif member.signs or member.value[1]:  # an eval prompt counts only as a whole
                known = held_out.setdefault(member.content, {"any": member})
                for key in member.value[2] if member.signs else member.value[:1]:
                    known.setdefault(key, member)


def _pair(member: Member, known: dict[object, Member]) -> Pair | None:
    """A training row with the eval row that it overlaps most, among those with the same content."""
    if not member.signs:  # under two different system prompts, the same words may set another task
        system = member.value[0]
        held_out = known.get(system) or known.get("any" if system is None else None)
        return Pair(member, held_out, "the row has the same prompt as the eval row {}") if held_out else None
    kind, field, asked = member.value
    same = next((known[question] for question in asked if question in known), None)
    held_out = same or known["any"]
    relation = "is also in" if member.signs == held_out.signs else "looks the same as one in"
    message = f"the {kind} {relation} the eval row {{}}"
    if same:
        message += ", with the same question"
    elif asked and held_out.value[2]:
        message += ", with another question"
    return Pair(member, held_out, message, field, held_out.value[1], rank=0 if same else 1)


_GIVEN = "eval.jsonl asks something else about a copy of 448x512.png"

RULE = Rule(
    name="eval-overlap",
    severity="warning",
    summary="A training row shares an image, a video, an audio clip or its whole prompt with an eval row",
    doc="""
    The eval sets are those that `--eval` names, and those of `--train-config`. Media are compared by their bytes, not
    their names; under `--similar`, images are compared by their appearance too. The finding says whether the question
    is the same as well. Rows without media are compared by their prompts, ignoring letter case and white space.
    """,
    remedy="Take it out of the training set. `vllint fix --unsafe --quarantine FILE` sets such rows aside.",
    failing=Example(chat_row(), "--eval eval.jsonl", _GIVEN),
    passing=Example(chat_row(images=["512x448.png"]), "--eval eval.jsonl", _GIVEN),
    dataset=DatasetCheck(finish, observer, in_order=True, as_written=True, takes_eval=True),
    is_advice=True,
    sets_aside=True,
    analyses="content",
)
