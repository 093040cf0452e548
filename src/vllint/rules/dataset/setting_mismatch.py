"""Find one setting that explains many failing rows, from the evidence that each row leaves."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from vllint.core.findings import DraftFinding
from vllint.core.folders import exists
from vllint.core.messages import counted
from vllint.data.containers.base import Record
from vllint.measure.row import AnyRow, Context, StoredRow
from vllint.media.paths import relative_paths
from vllint.rules.base import FOUR_TOKENS, Conclusion, DatasetCheck, Example, NotedFile, Rule, ids_row
from vllint.rules.dataset.setting_search import Alternative, Observation, candidates, fits

LEAST_ROWS = 5
_SAMPLE = 200


class Evidence(NamedTuple):
    """What one row shows about the settings."""

    suspects: tuple[str | None, ...]  # the `explained_by` of each of its errors that has one
    observations: Sequence[Observation]  # its items' stored grids and tokens
    paths: Sequence[str]  # its relative paths
    roots: Sequence[str]  # the other media roots under which its missing files exist


_OBSERVATIONS, _ROOTS = map(Evidence._fields.index, ("observations", "roots"))


def observe(_: Record, row: AnyRow, findings: list[DraftFinding]) -> tuple[Any, ...] | None:
    """The row's Evidence, as a plain tuple, which is quicker to spool."""
    if not row.items:
        return None
    suspects = tuple(one.explained_by for one in findings if one.explained_by and not one.warning) if findings else ()
    observations: list[Observation] = []
    paths: list[str] = []
    roots: list[str] = []
    for item in row.items:
        if item.ref is not None and (item.info is not None or "media root" in suspects):
            paths += relative_paths(item.ref.value)
        if item.failure is not None:
            roots += item.failure.found_under
        if (item.grid or item.spans) and item.info and item.layout and isinstance(row, StoredRow) and row.expanded:
            tokens = sum(span.size for span in item.spans or ())
            agrees = item.grid == item.layout.grid if item.grid else tokens == item.layout.tokens
            if agrees or "sizes" in suspects:
                observations.append((item.kind, tuple(item.info), item.grid, tokens))
    return suspects, observations or (), paths, roots or ()  # an empty tuple is spooled at no cost


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for file in files:
        if file.tally.failing_rows + file.tally.fixed_rows >= LEAST_ROWS:
            yield from _diagnose(file)


def _diagnose(file: NotedFile) -> Iterator[Conclusion]:
    failing: dict[Observation, None] = {}
    passing: dict[Observation, None] = {}
    roots: Counter[str] = Counter()
    context = file.context
    # Most rows have neither observations nor roots.
    for row in (Evidence(*note) for _, _, note in file.notes() if note[_OBSERVATIONS] or note[_ROOTS]):
        roots.update(set(row.roots))
        sample = failing if "sizes" in row.suspects else passing
        if len(sample) < _SAMPLE:
            sample.update(dict.fromkeys(row.observations))
    if roots and (conclusion := _best(file, [_media_root(root, context) for root, _ in roots.most_common(3)])):
        yield conclusion
    if failing:
        alternatives = candidates(list(failing), list(passing), context)
        if conclusion := _best(file, list(map(_sizes, alternatives))):
            yield conclusion


class _Candidate(NamedTuple):
    """A setting that may explain the errors with the same `explained_by` as its finding."""

    finding: DraftFinding  # its message completes "N rows ..."
    fits: Callable[[Evidence], bool]  # whether a row would pass under it


def _best(file: NotedFile, options: list[_Candidate]) -> Conclusion | None:
    """The finding of the candidate that explains the most failing rows, and would make no other row fail."""
    explained = dict.fromkeys(range(len(options)), 0)
    for _, _, note in file.notes():
        row = Evidence(*note)
        for index in list(explained):
            if options[index].finding.explained_by in row.suspects:
                explained[index] += options[index].fits(row)
            elif not options[index].fits(row):
                del explained[index]
        if not explained:
            return None
    if max(explained.values(), default=0) < LEAST_ROWS:
        return None
    best = max(explained, key=explained.__getitem__)
    finding, would_pass = options[best]

    def replaces(note: Any, of_row: DraftFinding) -> bool:
        return of_row.explained_by == finding.explained_by and not of_row.warning and would_pass(Evidence(*note))

    message = f"{counted(explained[best], 'row')} {finding.message}"
    return Conclusion(file, finding._replace(message=message), None, replaces)


def _media_root(root: str, context: Context) -> _Candidate:
    message = f"name media that are found only with {context.trainer.describe_setting('media_root', root)}"
    remedy = "Pass that root, here and to the trainer."
    finding = DraftFinding(message, "--media-root", actual=root, remedy=remedy, explained_by="media root")
    return _Candidate(finding, lambda row: all(exists(os.path.join(root, path)) for path in row.paths))


def _sizes(option: Alternative) -> _Candidate:
    flag, own_name, value, current, trainer = option
    fitting = lru_cache(maxsize=4096)(lambda observation: fits(observation, trainer))
    now = "" if current is None else f", but training would use {current}"
    setting = f"{own_name} {value} ({flag})" if own_name else f"{flag} {value}"
    finding = DraftFinding(f"hold tokens that were made with {setting}{now}", own_name or flag, current, value)
    return _Candidate(finding._replace(explained_by="sizes"), lambda row: all(map(fitting, row.observations)))


_ROWS = (ids_row(images=["64x64.png"]),) * LEAST_ROWS

RULE = Rule(
    name="setting-mismatch",
    severity="error",
    summary="One setting explains many failing rows: the model, a pixel or frame limit, or the media root",
    doc="""
    The setting must explain at least 5 failing rows of a file, and make no passing row fail. One finding then replaces
    their `stale-grid` or `missing-media` errors, and `token-drift` errors where no grid is stored. `fix` leaves those
    rows alone. A run of placeholders that differs from its own stored grid is always reported.
    """,
    remedy="Train with that setting, or tokenize the data again under the one you want.",
    failing=Example(_ROWS),
    passing=Example(_ROWS, FOUR_TOKENS),
    dataset=DatasetCheck(finish, lambda source, context: observe),
    depends_on="sizes",
)
