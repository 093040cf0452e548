"""Find rare rows that are far longer than the rest. Lengths are estimated from bytes; only the longest are counted."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from vllint.core.findings import DraftFinding, Unchecked
from vllint.data.containers.base import Record
from vllint.measure import branches
from vllint.measure.length import exact_length, why_unmeasured
from vllint.measure.pack import members_of
from vllint.measure.row import AnyRow, ChatRow
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Partly, Rule, chat_row

_TIMES, _LEAST_TOKENS, _LEAST_ROWS = 5, 1024, 20
_RARE_SHARE, _RARE_ROWS = 0.01, 5
_BYTES_A_TOKEN, _PER_TURN = 4, 5
_MOST_ERROR = 4  # an estimate may be so many times too low, as for digits
_CALIBRATION_ROWS = 25


def observe(_: Record, row: AnyRow, findings: list[DraftFinding]) -> int | Partly | None:
    if findings and any(one.effect == "drops" for one in findings):
        return None
    longest = 0
    for branch in branches(row):
        total = 0
        for member in members_of(branch):
            if isinstance(tokens := _estimate(member), Unchecked):
                return Partly(tokens)
            total += tokens
        longest = max(longest, total)
    return longest


def _estimate(row: AnyRow) -> int | Unchecked:
    if unchecked := row.context.uncounted or why_unmeasured(row):
        return unchecked
    if isinstance(row, ChatRow):
        media = sum([layout.tokens for layout in row.layouts or ()])
        turns = _PER_TURN * len(row.structure.sample.turns)
        return row.processor_length or media + (row.size or 0) // _BYTES_A_TOKEN + turns
    if not isinstance(text := row.sample.tokens, str):
        return exact_length(row) or 0
    pads = sum(span.size for span in row.markup.spans)
    media = pads if row.expanded else sum(item.layout.tokens for item in row.items if item.layout)
    words = len(text) - sum(span.stop - span.start for span in row.markup.spans)
    response = row.sample.response
    return media + (words + (0 if response is None else len(response))) // _BYTES_A_TOKEN


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    lengths = Counter(_kept(file, estimate) for file in files for _, _, estimate in file.notes())
    if (rows := lengths.total()) < _LEAST_ROWS:
        return
    rare = max(int(rows * _RARE_SHARE), min(_RARE_ROWS, rows // 10))
    order = sorted(lengths, reverse=True)
    longer = zip(order, accumulate(lengths[length] for length in order), strict=True)
    rest = next(length for length, number in longer if number > rare)  # the longest of the rows that are not rare
    suspect = max(2 * rest, _LEAST_TOKENS // _MOST_ERROR)
    if order[0] < suspect:
        return
    rest = _calibrated(files, rest)
    for file in files:
        estimates = {row: one for row, _, one in file.notes() if _kept(file, one) >= suspect}
        exact = {number: _exact(row) for number, row in file.rows(estimates)}
        for number, estimate in estimates.items():
            length = exact.get(number) or estimate
            if (kept := _kept(file, length)) >= max(_TIMES * rest, _LEAST_TOKENS):
                size = f"{'' if exact.get(number) else 'about '}{length:,} tokens"
                if kept < length:
                    size += f", of which the limit keeps {kept:,}"
                others = f"all but {rare:,} of the {rows:,} rows have at most about {rest:,}"
                message = f"the row has {size}: {kept // rest} times the rest, since {others}"
                yield Conclusion(file, DraftFinding(message, None, rest, kept), number)


def _kept(file: NotedFile, length: int) -> int:
    return min(length, file.context.max_length or length)


def _calibrated(files: list[NotedFile], rest: int) -> int:
    """An estimated length, corrected by the exact lengths of a few rows that are about as long."""
    ratios: list[float] = []
    for file in files:
        near: dict[int, int] = {}
        for row, _, estimate in file.notes():
            if len(near) + len(ratios) == _CALIBRATION_ROWS:
                break
            if 0.8 * rest <= estimate <= rest and estimate:
                near[row] = estimate
        ratios += [(_exact(row) or near[number]) / near[number] for number, row in file.rows(near)]
    return max(round(rest * (sorted(ratios)[len(ratios) // 2] if ratios else 1)), 1)


def _exact(row: AnyRow) -> int | None:
    lengths = [length for branch in branches(row) if isinstance(length := exact_length(branch), int)]
    return max(lengths, default=None)


_GIVEN = "forty other rows have a picture of 448x512"

RULE = Rule(
    name="length-outlier",
    severity="warning",
    summary="A rare row is many times longer than the rest",
    doc="""
    GPU memory that suffices for the first steps runs out hours later, when such a row comes up. The rest are all rows
    but the longest 1%, or the longest 5 of a small set. A row is an outlier if, after the length limit has cut it, it
    has at least 1,024 tokens and 5 times as many as any of the rest. The rule needs 20 rows. Under a preset, a token is
    taken to be 4 bytes of text.
    """,
    remedy="Shorten it or delete it, or lower the pixel limit or the length limit.",
    failing=Example(chat_row(images=["2048x2048.jpg"]), "--extend-select quality", _GIVEN),
    passing=Example(chat_row(images=["640x640.jpg"]), "--extend-select quality", _GIVEN),
    dataset=DatasetCheck(finish, lambda source, context: observe, in_order=True, as_written=True),
    is_advice=True,
    depends_on="length",
)
