"""The epoch that `stats` reports: as JSON, and as the tables and sentences that its text and HTML share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllint.commands.stats.advice import TARGET, Choice
from vllint.commands.stats.statistics import Statistics
from vllint.core.messages import counted, printable

_LONGEST_NAME = 48


class Table(NamedTuple):
    """A table whose cells are text."""

    title: str
    head: list[str]
    rows: list[list[str]]  # each starts with its name


def as_json(statistics: Statistics) -> dict[str, Any]:
    epoch = statistics.epoch
    advised = None
    if advice := epoch.limits.advice():
        fields = {name: one._asdict() if isinstance(one, Choice) else one for name, one in advice._asdict().items()}
        advised = {**fields.pop("smallest"), "limit_can_be_met": advice.present and not advice.nearest, **fields}
    return epoch.total._asdict() | {
        "pack_fill": epoch.pack_fill,
        "devices": (epoch.devices or 1) if epoch.total.steps is not None else None,
        "dropped_rows": epoch.dropped_rows,
        "failing_rows": epoch.failing_rows,
        "unmeasured_rows": epoch.uncounted_rows,
        "exact": epoch.is_exact,
        "expectation": epoch.is_expectation,
        "seed": epoch.seed,
        "expected_tokens": epoch.expected_tokens,
        "notes": epoch.notes(),
        "datasets": [{"name": name} | figures._asdict() for name, figures in epoch.datasets],
        "candidates": [choice._asdict() for choice in _choices(statistics)],
        "advice": advised,
    }


def lines(statistics: Statistics) -> Iterator[str]:
    yield from _drawn(epoch_table(statistics))
    yield from map(printable, epoch_sentences(statistics))
    if table := tokens_table(statistics):
        yield from _drawn(table)
        yield ""
    yield from advice_sentences(statistics)


def _drawn(table: Table) -> Iterator[str]:
    rows = [table.head, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield f"\n{table.title}"
    for name, *cells in rows:
        yield f"  {name:<{widths[0]}}" + "".join(map(str.rjust, cells, (width + 2 for width in widths[1:])))


def epoch_table(statistics: Statistics) -> Table:
    epoch = statistics.epoch
    named = [*epoch.datasets, ("in all", epoch.total)] if len(epoch.datasets) != 1 else epoch.datasets
    rows = [[_short(name), *("?" if one is None else f"{one:,}" for one in figures[:4])] for name, figures in named]
    return Table("One epoch, after sampling and truncation", ["dataset", "rows", "tokens", "visual", "trained"], rows)


def _short(name: str) -> str:
    shown = printable(name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}")
    return f"./{shown}" if shown.lstrip().startswith("::") else shown  # GitHub would take the line for a command


def epoch_sentences(statistics: Statistics) -> Iterator[str]:
    epoch = statistics.epoch
    if (packs := epoch.total.packs) is not None:
        size = f" of {epoch.pack_size:,} tokens, {percent(epoch.pack_fill)}% full" if epoch.pack_fill else ""
        yield f"{counted(packs, 'pack')}{size}."
    if epoch.total.steps is not None and epoch.batch:
        rows, times = epoch.batch
        devices = counted(epoch.devices, "device") if epoch.devices else "1 device; --devices sets their number"
        batches = f"{times:,} batches" if times > 1 else "1 batch"
        yield f"{counted(epoch.total.steps, 'optimizer step')}, each {batches} of {rows:,} on {devices}."
    elif epoch.total.rows and epoch.has_config and not epoch.gaps:
        yield "Optimizer steps are not known for this config."
    yield from epoch.notes()
    if epoch.is_prepared:
        yield "These rows are cached or packed already. For advice on limits, run this on their sources."


def tokens_table(statistics: Statistics, with_fit: bool = False) -> Table | None:
    """The epoch's tokens under each pair of limits, and if asked, the percent of rows that fit."""
    if not (choices := _choices(statistics)):
        return None
    rows: dict[int, list[str]] = {}
    for choice in choices:
        now = " (now)" if choice.max_pixels == statistics.epoch.limits.pixels else ""
        cell = f"{choice.tokens:,} ({percent(choice.fit)}%)" if with_fit else f"{choice.tokens:,}"
        rows.setdefault(choice.max_pixels, [f"{choice.max_pixels or ''}{now}".strip()]).append(cell)
    title = "Tokens an epoch, at each max_length" + (", and the rows that fit" if with_fit else "")
    limits = dict.fromkeys(f"{choice.max_length:,}" for choice in choices)
    return Table(title, ["max_pixels", *limits], list(rows.values()))


def advice_sentences(statistics: Statistics) -> Iterator[str]:
    """The advice on limits. Its last sentence holds the flags to train with."""
    if (advice := statistics.epoch.limits.advice()) is None:
        return
    trainer = statistics.trainer
    present, best = advice.present, advice.fewer_pixels or advice.smallest
    yield f"{TARGET:.0%} of the training rows need a limit of {advice.needed:,}, and the longest {advice.longest:,}."
    if present and (nearest := advice.nearest):
        flag = trainer.describe_setting("max_pixels", nearest.max_pixels)
        pixels = f", and {percent(nearest.fit)}% with {flag}" if nearest.fit > present.fit else ""
        yield f"The limit of {present.max_length:,} can't be met: {percent(present.fit)}% of the rows fit{pixels}."
        if any("video" in modality.split("+") for modality in statistics.modalities):
            yield "Only the pixels of images were varied. `vllint scan` names a limit for each long row's videos."
    elif present and advice.fewer_pixels:
        yield (
            f"At the present pixels, {percent(present.fit)}% fit the limit of {present.max_length:,}. "
            f"Raise it to {advice.smallest.max_length:,}, or lower the pixels."
        )
    elif present and (more := advice.more_pixels):
        yield (
            f"The limit of {present.max_length:,} has room for larger images: "
            f"{trainer.describe_setting('max_pixels', more.max_pixels)} "
            f"({percent(more.fit)}% fit, {more.tokens:,} tokens an epoch)."
        )
    if advice.fewer_pixels and (native := trainer.native_setting("max_pixels", best.max_pixels)):
        yield f"Under {trainer.name}, that is {native.name} = {native.value}."
    pixels = f" --max-pixels {best.max_pixels}" if advice.fewer_pixels else ""
    yield f"To fit {TARGET:.0%} of the rows: --max-length {best.max_length}{pixels} ({percent(best.fit)}% fit)"


def _choices(statistics: Statistics) -> list[Choice]:
    return statistics.epoch.limits.choices(candidate.max_length for candidate in statistics.candidates())


def percent(share: float) -> str:
    """A share in percent, which is never rounded to 0 or 100."""
    number = 100 * share
    if number < 1e-9 or number > 100 - 1e-9:
        return f"{abs(number):.0f}"
    return f"{min(max(number, 0.1), 99.9):.1f}" if not 1 <= number <= 98 else f"{number:.0f}"
