"""One setting that explains many failing rows. Each row leaves evidence, which is weighed at the end."""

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
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Rule
from vllint.rules.dataset.setting_search import Alternative, Observation, candidates, fits
from vllint.rules.examples import FOUR_TOKENS, ids_row

LEAST_ROWS = 5
_SAMPLE = 200
_GEOMETRY_RULES = ("stale-grid", "token-drift")


class Evidence(NamedTuple):
    blamed: tuple[str, ...]  # rules with an error here that a setting could explain
    observations: Sequence[Observation]  # empty if the row says nothing of geometry
    paths: Sequence[str]  # relative ones
    roots: Sequence[str]  # where the missing ones were found


_OBSERVATIONS, _ROOTS = map(Evidence._fields.index, ("observations", "roots"))


def observe(_: Record, row: AnyRow, findings: list[DraftFinding]) -> tuple[Any, ...] | None:
    """Evidence, as a plain tuple."""
    if not row.items:
        return None
    blamed = tuple(one.rule for one in findings if _is_explicable(one)) if findings else ()
    observations: list[Observation] = []
    paths: list[str] = []
    roots: list[str] = []
    for item in row.items:
        if item.ref is not None and (item.info is not None or "missing-media" in blamed):
            paths += relative_paths(item.ref.value)
        if item.failure is not None:
            roots += item.failure.found_under
        if (item.grid or item.spans) and item.info and item.layout and isinstance(row, StoredRow) and row.expanded:
            tokens = sum(span.size for span in item.spans or ())
            agrees = item.grid == item.layout.grid if item.grid else tokens == item.layout.tokens
            if agrees or any(rule in blamed for rule in _GEOMETRY_RULES):
                observations.append((item.kind, tuple(item.info), item.grid, tokens))
    return blamed, observations or (), paths, roots or ()  # an empty tuple is spooled at no cost


def _is_explicable(finding: DraftFinding) -> bool:
    return finding.explained_by is not None and not finding.warning


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    for file in files:
        if file.tally.failing_rows + file.tally.fixed_rows >= LEAST_ROWS:
            yield from _diagnose(file)


def _evidence(file: NotedFile) -> Iterator[Evidence]:
    return (Evidence(*note) for _, _, note in file.notes())


def _diagnose(file: NotedFile) -> Iterator[Conclusion]:
    failing: dict[Observation, None] = {}
    passing: dict[Observation, None] = {}
    roots: Counter[str] = Counter()
    context = file.context
    # Most rows tell nothing of either.
    for row in (Evidence(*note) for _, _, note in file.notes() if note[_OBSERVATIONS] or note[_ROOTS]):
        roots.update(set(row.roots))
        sample = failing if _fails_geometry(row) else passing
        if len(sample) < _SAMPLE:
            sample.update(dict.fromkeys(row.observations))
    if roots and (found := _best(file, [_media_root(root, context) for root, _ in roots.most_common(3)])):
        yield found
    if failing:
        options = candidates(list(failing), list(passing), context)
        if found := _best(file, [_geometry(option) for option in options]):
            yield found


class _Candidate(NamedTuple):
    finding: DraftFinding  # the message completes "N rows ..."
    replaces: tuple[str, ...]
    holds: Callable[[Evidence], bool]


def _best(file: NotedFile, options: list[_Candidate]) -> Conclusion | None:
    explained = dict.fromkeys(range(len(options)), 0)
    for row in _evidence(file) if options else ():
        for index in list(explained):
            if any(rule in row.blamed for rule in options[index].replaces):
                explained[index] += options[index].holds(row)
            elif not options[index].holds(row):
                del explained[index]
        if not explained:
            return None
    if max(explained.values(), default=0) < LEAST_ROWS:
        return None
    best = max(explained, key=explained.__getitem__)
    finding, rules, holds = options[best]

    def replaces(note: Any, other: DraftFinding) -> bool:
        return other.rule in rules and _is_explicable(other) and holds(Evidence(*note))

    return Conclusion(
        file, finding._replace(message=f"{counted(explained[best], 'row')} {finding.message}"), None, replaces
    )


def _fails_geometry(row: Evidence) -> bool:
    return any(rule in row.blamed for rule in _GEOMETRY_RULES)


def _media_root(root: str, context: Context) -> _Candidate:
    finding = DraftFinding(
        f"name media that are found only with {context.trainer.describe_setting('media_root', root)}",
        "--media-root",
        actual=root,
        remedy="Pass that root, here and to the trainer.",
    )
    return _Candidate(
        finding, ("missing-media",), lambda row: all(exists(os.path.join(root, path)) for path in row.paths)
    )


def _geometry(option: Alternative) -> _Candidate:
    flag, own_name, value, current, trainer = option
    fitting = lru_cache(maxsize=4096)(lambda observation: fits(observation, trainer))
    now = "" if current is None else f", but training would use {current}"
    setting = f"{own_name} {value} ({flag})" if own_name else f"{flag} {value}"
    finding = DraftFinding(f"hold tokens that were made with {setting}{now}", own_name or flag, current, value)
    return _Candidate(finding, _GEOMETRY_RULES, lambda row: all(map(fitting, row.observations)))


_ROWS = (ids_row(images=["64x64.png"]),) * LEAST_ROWS

RULE = Rule(
    name="setting-mismatch",
    severity="error",
    summary="One setting explains many failing rows: the model, a pixel or frame limit, or the media root",
    doc="""
    The setting must explain at least 5 failing rows of a file and contradict no passing one. One finding
    then replaces their `stale-grid`, gridless `token-drift` or `missing-media` errors, and `fix` leaves
    the rows alone. A run that differs from its own stored grid is always reported.
    """,
    remedy="Train with that setting, or tokenize the data again under the one you want.",
    failing=Example(_ROWS),
    passing=Example(_ROWS, FOUR_TOKENS),
    dataset=DatasetCheck(finish, lambda source, context: observe),
)
