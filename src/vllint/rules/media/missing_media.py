from vllint.measure.measurement import AnyRow
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.media.faults import about, not_opened


def check(row: AnyRow) -> Results:
    for item in row.items:
        if item.fault is None:
            continue
        if item.fault.cause == "missing":
            yield about(row, item, item.fault.reason)._replace(by_setting=True)
        yield from not_opened(item.fault)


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
    fix="safe",
    failing=Example(chat_row(images=["448X512.PNG"]), given="only 448x512.png exists"),
    passing=Example(chat_row()),
    chat=check,
    stored=check,
    stops_loading=True,
)
