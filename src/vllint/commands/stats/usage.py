"""What one row adds to an epoch, under the present limits and under other pixel limits."""

from functools import lru_cache
from typing import Literal, NamedTuple

from vllint.commands.export import row_status
from vllint.core.findings import DraftFinding, Failure, Unchecked
from vllint.data.dialects.token_columns import column, trained_positions
from vllint.measure import branches
from vllint.measure.length import Length, exact_length
from vllint.measure.pack import PackedRow
from vllint.measure.row import AnyRow, ChatRow, Context, StoredRow
from vllint.measure.totals import media_figures
from vllint.measure.trainer.media import ItemOptions
from vllint.measure.trainer.token_flags import PAD, TRAINED, count
from vllint.measure.truncation import kept_sequences
from vllint.media.kinds.base import MediaInfo

UNKNOWN = -1
_IMAGE_BUDGETS = (4096, 2048, 1280, 1024, 768, 512, 256, 128)  # the pixel limits to try, as tokens for one image
_LARGE_BUDGETS = (16384, 8192)  # tried only where they are above the present limit
_NO_LIMIT = 2**40

# What the trainer does with a row that is too long. `cuts text` keeps all of its placeholders.
Way = Literal["cuts", "cuts text", "drops", "keeps"]
Branch = tuple[int, int, tuple[int, ...]]  # length, placeholders, and the tokens that each other pixel limit adds
Images = tuple[tuple[MediaInfo, ItemOptions, int], ...]  # of one branch, each with its tokens


class Usage(NamedTuple):
    """What one row adds to an epoch. Its counts are those after truncation, over all of its branches."""

    status: int  # see row_status
    tokens: int = 0
    visual: int = 0
    trained: int = 0  # or UNKNOWN
    is_exact: bool = True  # or else `tokens` is a bound from above
    members: int = 0  # how many rows it holds, if it is a pack already
    way: Way = "keeps"
    branches: tuple[Branch, ...] = ()  # before truncation
    images: tuple[Images, ...] = ()  # of each branch


def pixel_limits(context: Context) -> list[int]:
    """The limit in force, and then the lower ones to try."""
    family = context.family
    if not family.has_grids:
        return [0]
    least, most = (context.trainer.media.pixel_limit(name) for name in ("min_pixels", "max_pixels"))
    return [most, *(limit for limit in _in_pixels(_IMAGE_BUDGETS, context) if least <= limit < most)]


def higher_pixel_limits(context: Context) -> list[int]:
    """The pixel limits to try above the present one, leaving out those that the trainer would ignore."""
    trainer = context.trainer
    if not context.family.has_grids or not (most := trainer.media.pixel_limit("max_pixels")):
        return []
    ignored = {one.field for one in trainer.ignored_settings()}
    higher = [limit for limit in _in_pixels(_LARGE_BUDGETS + _IMAGE_BUDGETS, context) if limit > most]
    others = ((limit, trainer.with_setting("max_pixels", limit)) for limit in higher)
    return [limit for limit, other in others if ignored.issuperset(one.field for one in other.ignored_settings())]


def images_of(row: AnyRow) -> Images:
    images = (item for item in row.items if item.kind == "image")
    return tuple((item.info, item.options, item.layout.tokens) for item in images if item.info and item.layout)


def gain_under(limit: int, images: Images, context: Context) -> int | None:
    """The tokens that another pixel limit adds. None if an image fails under it."""
    gain = 0
    for info, options, present in images:
        if (tokens := context.tokens_under("max_pixels", limit, "image", info, options)) is None:
            return None
        gain += tokens - present
    return gain


def _in_pixels(budgets: tuple[int, ...], context: Context) -> list[int]:
    unit = (context.family.patch("image") * context.family.merge("image")) ** 2
    return [budget * unit for budget in budgets]


class Usages:
    """Works out the Usage of each row of one dataset."""

    def __init__(self, context: Context) -> None:
        self._context, self._trainer = context, context.trainer
        self.lower = pixel_limits(context)[1:]
        self._limits = self.lower + higher_pixel_limits(context)
        self._no_gain = (0,) * len(self._limits)
        self.gains = lru_cache(maxsize=2**12)(self._gains)
        self._ways: dict[bool, Way] = {}

    def of(self, row: AnyRow | DraftFinding, lengths: list[Length | Unchecked | None]) -> Usage:
        """The row's Usage, given the length of each of its branches."""
        status = row_status.status_before_tokens(row, self._trainer)
        if status != row_status.KEPT or isinstance(row, DraftFinding):
            return Usage(status)
        parts = []
        for branch, length in zip(branches(row), lengths, strict=True):
            if length is None:
                return Usage(row_status.UNCOUNTED)
            if isinstance(length, Unchecked):
                return Usage(row_status.status_without_tokens(length, self._trainer))
            parts.append(self._of_branch(branch, length))
        if len(parts) == 1:
            return parts[0]
        first, second = parts
        lost = [one.status for one in parts if one.status != row_status.KEPT]
        both = first._replace(is_exact=first.is_exact and second.is_exact, branches=first.branches + second.branches)
        both = both._replace(images=first.images + second.images)
        if lost:
            return both._replace(status=lost[0], tokens=0, visual=0, trained=0)
        trained = UNKNOWN if UNKNOWN in (first.trained, second.trained) else first.trained + second.trained
        return both._replace(tokens=first.tokens + second.tokens, visual=first.visual + second.visual, trained=trained)

    def _of_branch(self, row: AnyRow, length: Length) -> Usage:
        sample = row.structure.sample if isinstance(row, ChatRow) else row.sample
        is_whole = type(row) is PackedRow or self._trainer.limit.for_row(sample, _NO_LIMIT) is None
        limit = _NO_LIMIT if is_whole else self._trainer.limit.for_row(sample, self._context.limit) or _NO_LIMIT
        visual = sum(media_figures(row, item)["tokens"] or 0 for item in row.items)
        least, most = length.total
        members = len(row.members) if type(row) is PackedRow else 0
        way: Way = "keeps" if is_whole else "cuts"
        kept: bytes | Failure | None = None
        positions = None  # of a stored row's trained tokens
        if isinstance(row, StoredRow) and not isinstance(row.sample.tokens, str):
            least, members = _content(row)
            most = least
            positions = trained_positions(row.sample)
        elif isinstance(row, ChatRow) and length.sequences and len(length.sequences[-1]) == most:
            way = way if is_whole else self._way(row, length.sequences[-1])
            results = kept_sequences(row, length, limit) if most > limit else length.sequences
            # With no vocabulary, only a row that is surely too long counts as lost.
            kept = results[0] if isinstance(results[0], Failure) else results[-1]
            kept = None if isinstance(kept, Failure) and least <= limit else kept
        images = images_of(row)
        whole = ((most, visual, self._gain(images)),)
        if isinstance(kept, Failure):
            status = row_status.status_without_tokens(kept, self._trainer)
            return Usage(status, way=way, branches=whole, images=(images,))
        if kept is None:
            trained = UNKNOWN if positions is None else int((positions < limit).sum())
            figures = min(most, limit), min(visual, limit), trained
        else:
            labelled = kept[1:] if self._trainer.prompt.masks_first_token else kept
            figures = len(kept), count(kept, PAD), count(labelled, TRAINED) if least == most else UNKNOWN
        return Usage(row_status.KEPT, *figures, least == most, members, way, whole, (images,))

    def _way(self, row: ChatRow, tokens: bytes) -> Way:
        """Find the trainer's Way by having it truncate this row. The answer is cached once a row has media."""
        sample, pads = row.structure.sample, count(tokens, PAD)
        if (known := self._ways.get(sample.prompt_only)) is not None:
            return known
        shorter, shortest = (self._trainer.limit.truncate(sample, tokens, limit, 0) for limit in (len(tokens) - 1, 2))
        way: Way = "drops"
        if not isinstance(shorter, Failure):
            way = "keeps" if len(shorter) == len(tokens) else "cuts"
        if pads > 2:
            if way == "cuts" and isinstance(shortest, bytes) and count(shortest, PAD) == pads:
                way = "cuts text"
            self._ways[sample.prompt_only] = way
        return way

    def _gain(self, images: Images) -> tuple[int, ...]:
        gains = [self.gains(*image) for image in images]
        return gains[0] if len(gains) == 1 else tuple(map(sum, zip(self._no_gain, *gains, strict=True)))

    def _gains(self, info: MediaInfo, options: ItemOptions, present: int) -> tuple[int, ...]:
        others = (self._context.tokens_under("max_pixels", limit, "image", info, options) for limit in self._limits)
        return tuple(0 if tokens is None else tokens - present for tokens in others)


def _content(row: StoredRow) -> tuple[int, int]:
    """A stored row's length without padding, and its number of members if it is a pack in the trainer's cache."""
    length, positions = exact_length(row), column(row.sample, "position_ids")
    assert isinstance(length, int)
    if positions is None or not row.context.trainer.loader.reads_cache or not positions.any():
        return length, 0
    length = int(positions.nonzero()[0][-1]) + 1  # its mask may cover the padding, whose position is 0
    return length, int((positions[:length] == 0).sum())
