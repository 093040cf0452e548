import os
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from vllint.core.findings import Failure
from vllint.core.messages import quoted
from vllint.data.dialects.sample import with_value
from vllint.measure import branches
from vllint.measure.row import AnyRow, Item
from vllint.media.paths import relative_paths
from vllint.rules.base import DeclinedError, Edit, Example, NotedFile, Repair, Results, Rule, SafetyCheck, chat_row
from vllint.rules.media import about, not_opened

_ALMOST_NONE, _NEARLY_ALL = 0.05, 0.9  # of a file's rows with media
_FEW_ROWS = 5
_MAY_DIFFER = "Restore the file. The one that was found may be another of the same name, as the others are not there."


def check(item: Item, failure: Failure, row: AnyRow) -> Results:
    if failure.cause == "missing":
        yield about(row, item, failure.reason)._replace(explained_by="media root")
    yield from not_opened(item)


def repair(row: AnyRow) -> Edit:
    changed, notes = row.value, []
    for item in row.items:
        if item.ref is None or item.failure is None or item.failure.cause != "missing":
            continue
        if len(item.failure.found_as) > 1:
            raise DeclinedError(f"more than one file fits {item.name}")
        if not item.failure.found_as:
            raise DeclinedError("")
        path = item.failure.found_as[0]
        scheme = "file://" if str(item.ref.value).startswith("file://") else ""
        changed = with_value(changed, item.ref.at, scheme + path)
        notes.append(f"{item.name}: {quoted(path)}")
    return Edit(changed, ", ".join(notes))


class Move(NamedTuple):
    """What a row with a missing file shows about the media root."""

    roots: frozenset[str]  # the other roots that its repair would take files from
    has_any: bool  # the current root holds one of its files, under any spelling
    has_folder: bool  # the current root holds the folder of one


def move_of(row: AnyRow) -> Move:
    roots, has_any, paths = set[str](), False, []
    for item in (item for branch in branches(row) for item in branch.items if item.ref):
        if (failure := item.failure) and failure.cause == "missing" and (failure.found_under or not failure.found_as):
            roots.update(failure.found_under)
            if item.ref and failure.found_under:
                paths += relative_paths(item.ref.value)
        else:
            has_any = True
    folders = filter(None, map(os.path.dirname, paths))
    return Move(frozenset(roots), has_any, any(map(row.context.media.locate, folders)))


def needs_unsafe(file: NotedFile) -> Callable[[Move], bool]:
    """A test for a file's repairs. A new root is safe only if it has nearly all files, and the current one few."""
    rows, resolved, has_folder = file.tally.media_rows, file.tally.media_rows, False
    moved: Counter[frozenset[str]] = Counter()
    for _, _, move in file.notes():
        if not move.has_any:
            resolved -= 1
            has_folder |= move.has_folder
            moved[move.roots] += len(move.roots) == 1
    is_wrong = resolved <= _ALMOST_NONE * rows and not (rows < _FEW_ROWS and has_folder)
    safe = {roots for roots, number in moved.items() if is_wrong and number >= _NEARLY_ALL * rows}
    return lambda move: bool(move.roots) and (move.has_any or move.roots not in safe)


RULE = Rule(
    name="missing-media",
    severity="error",
    summary="A media file does not exist",
    doc="""
    The finding names the root, letter case, separator or Unicode form under which the file would be found. vllint looks
    for roots in the dataset's folder, three levels below it and two above. It is a warning in a row that stores its
    pixel values. A file under another root may be another image, so that repair needs `--unsafe`, unless the current
    root serves at most 5% of the dataset file's rows with media, and the new one at least 90%.
    """,
    remedy="Correct the path or give --media-root. If the media live elsewhere, use --no-media.",
    repair=Repair(repair, "safe or unsafe", step=1, safety_check=SafetyCheck(move_of, needs_unsafe, _MAY_DIFFER)),
    failing=Example(chat_row(images=["448X512.PNG"]), given="only 448x512.png exists"),
    failed_media=check,
    stops_loading=True,
    depends_on="media root",
)
