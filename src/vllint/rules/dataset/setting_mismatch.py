"""One setting that explains many failing rows. Each row leaves evidence, and the reduce step weighs it."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from vllint.dialects.sample import StoredSample
from vllint.measure.measurement import AnyRow, Context
from vllint.media.library import relative_paths
from vllint.rules.base import Example, Problem, Rule
from vllint.rules.dataset.setting_search import Observation, Option, candidates, fits
from vllint.rules.examples import FOUR_TOKENS, ids_row
from vllint.wording import counted

LEAST_ROWS = 5
_SAMPLE = 200
_GEOMETRY_RULES = ("stale-grid", "token-drift")


class Evidence(NamedTuple):
    """Plain values only: it is spooled to disk."""

    blamed: tuple[str, ...]  # rules with an error here that a setting could explain
    observations: tuple[Observation, ...]  # empty if the row says nothing of geometry
    paths: tuple[str, ...]  # relative ones
    roots: tuple[str, ...]  # where the missing ones were found


class Diagnosis(NamedTuple):
    problem: Problem
    replaces: tuple[str, ...]
    explains: Callable[[Evidence], bool]


def evidence(row: AnyRow, blamed: tuple[str, ...]) -> Evidence:
    observations: list[Observation] = []
    paths: list[str] = []
    roots: list[str] = []
    is_stored = isinstance(row.sample, StoredSample) and row.expanded
    for item in row.items:
        if item.ref is not None and (item.fault is None or "missing-media" in blamed):
            paths += relative_paths(item.ref.value)
        if item.fault is not None:
            roots += item.fault.found_under
        elif is_stored and item.info and item.layout and (item.grid or item.spans):
            spans = item.spans or []
            tokens = sum(span.size for span in spans)
            agrees = item.grid == item.layout.grid if item.grid else tokens == item.layout.tokens
            if agrees or any(rule in blamed for rule in _GEOMETRY_RULES):
                observations.append((item.kind, tuple(item.info), item.grid, tokens))
    return Evidence(blamed, tuple(observations), tuple(paths), tuple(roots))


def diagnose(rows: Callable[[], Iterable[Evidence]], context: Context) -> Iterator[Diagnosis]:
    """`rows` reads a file's evidence from the start, each time it is called."""
    failing: dict[Observation, None] = {}
    passing: dict[Observation, None] = {}
    roots: Counter[str] = Counter()
    for row in rows():
        roots.update(set(row.roots))
        sample = failing if _fails_geometry(row) else passing
        if len(sample) < _SAMPLE:
            sample.update(dict.fromkeys(row.observations))
    if roots and (found := _best(rows, [_media_root(root, context) for root, _ in roots.most_common(3)])):
        yield found
    if failing:
        options = candidates(list(failing), list(passing), context)
        if found := _best(rows, [_geometry(option) for option in options]):
            yield found


class _Candidate(NamedTuple):
    problem: Problem  # the message completes "N rows ..."
    replaces: tuple[str, ...]
    holds: Callable[[Evidence], bool]


def _best(rows: Callable[[], Iterable[Evidence]], options: list[_Candidate]) -> Diagnosis | None:
    explained = dict.fromkeys(range(len(options)), 0)
    for row in rows() if options else ():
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
    problem, replaces, holds = options[best]
    return Diagnosis(problem._replace(message=f"{counted(explained[best], 'row')} {problem.message}"), replaces, holds)


def _fails_geometry(row: Evidence) -> bool:
    return any(rule in row.blamed for rule in _GEOMETRY_RULES)


def _media_root(root: str, context: Context) -> _Candidate:
    problem = Problem(
        f"name media that are found only with {context.trainer.spelled('media_root', root)}",
        "--media-root",
        actual=root,
        remedy="Pass that root, here and to the trainer.",
    )
    return _Candidate(
        problem, ("missing-media",), lambda row: all(os.path.exists(os.path.join(root, path)) for path in row.paths)
    )


def _geometry(option: Option) -> _Candidate:
    flag, own_name, value, current, trainer, family = option
    fitting = lru_cache(maxsize=4096)(lambda observation: fits(observation, family, trainer))
    now = "" if current is None else f", but training would use {current}"
    setting = f"{own_name} {value} ({flag})" if own_name else f"{flag} {value}"
    problem = Problem(f"hold tokens that were made with {setting}{now}", own_name or flag, current, value)
    return _Candidate(problem, _GEOMETRY_RULES, lambda row: all(map(fitting, row.observations)))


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
)
