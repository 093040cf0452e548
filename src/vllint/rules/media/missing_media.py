from vllint.dialects.sample import with_value
from vllint.findings import Failure
from vllint.measure.row import AnyRow, Item
from vllint.repairs import DeclinedError, Edit
from vllint.rules.base import Example, Repair, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.media import about, not_opened
from vllint.wording import quoted


def check(item: Item, failure: Failure, row: AnyRow) -> Results:
    if failure.cause == "missing":
        yield about(row, item, failure.reason)._replace(setting_may_explain=True)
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


RULE = Rule(
    name="missing-media",
    severity="error",
    summary="There is no such file",
    doc="""
    The finding names the root, letter case, separator or Unicode form under which the file would be
    found. Roots are looked for in the dataset's folder, three levels below it and two above. It is a
    warning in a row that stores its pixel values.
    """,
    remedy="Correct the path or give --media-root. If the media live elsewhere, use --no-media.",
    repair=Repair(repair, "safe", step=1),
    failing=Example(chat_row(images=["448X512.PNG"]), given="only 448x512.png exists"),
    passing=Example(chat_row()),
    failed_media=check,
    stops_loading=True,
)
