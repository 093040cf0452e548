from collections.abc import Iterable, Iterator
from itertools import chain

from vllint.core.findings import DraftFinding
from vllint.measure.row import AnyRow, ChatRow
from vllint.media.analysis import Mark
from vllint.rules.advice.pairs import Pair, comparing
from vllint.rules.base import Example, Rule, chat_row
from vllint.rules.duplicates.content import Content, RowKey, key_of
from vllint.rules.duplicates.matching import Member


def row_keys(contents: list[Content], row: AnyRow, findings: list[DraftFinding]) -> list[RowKey]:
    """One key for all of the row's content. Its value is whether the trainer loses the row."""
    texts: list[str] = []
    marks: list[Mark] = []
    for content in contents:
        if not content.is_whole:
            return []
        texts += (*chain.from_iterable(content.turns), content.setting, content.outcome)
        for medium in content.media:
            texts.append(f"{medium.kind}{len(medium.marks)}")
            marks += medium.marks
    is_lost = bool(findings) and any(not one.warning or one.effect == "drops" for one in findings)
    is_lost = is_lost or (isinstance(row, ChatRow) and row.reading.stop is not None)
    return [(key_of(*texts), tuple(marks), None, is_lost)]


def pairs(group: Iterable[Member]) -> Iterator[Pair]:
    firsts: dict[tuple[int, ...], Member] = {}
    for member in group:
        first = firsts.setdefault(member.content, member)
        if first.value and not member.value:  # the first is not trained on, so this one must stay
            firsts[member.content] = member
        elif member.signs != first.signs:
            yield Pair(member, first, "the row has the same text, and pictures that look the same, as {}")
        elif first is not member:
            yield Pair(member, first, f"the row has the same {'media and text' if member.signs else 'text'} as {{}}")


RULE = Rule(
    name="duplicate-row",
    severity="warning",
    summary="An earlier row has the same media and text",
    doc="""
    Rows are compared across all files of a scan, whatever their ids, file names, row forms and file formats. Media are
    compared by their bytes; under `--similar`, images are compared by their appearance too. Another question about the
    same image is no duplicate, nor is a row with another rejected answer, label, solution or set of options. A training
    row that repeats an eval row is left to `eval-overlap`.
    """,
    remedy="Delete it. `vllint fix --unsafe --quarantine FILE` sets such rows aside, but for an eval set's.",
    failing=Example((chat_row(id=1), chat_row(id=2)), "--extend-select quality"),
    passing=Example((chat_row(), chat_row("<image>What animal is it?")), "--extend-select quality"),
    dataset=comparing(row_keys, pairs),
    is_advice=True,
    sets_aside=True,
    analyses="content",
)
