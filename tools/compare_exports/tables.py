"""Finds where a trainer's own cache and vllint's export differ. It runs in the trainer's interpreter."""

import json
import traceback


def record(compare, folders) -> None:
    """Write each case's result to its real.json. A case in which the trainer raises does not end the others."""
    for folder in folders:
        try:
            result = compare(folder)
        except Exception as error:
            traceback.print_exc()
            result = {"raised": f"the trainer raised {error!r:.300}"}
        (folder / "real.json").write_text(json.dumps(result))


def differences(split: str, theirs, ours) -> list[str]:
    """Describe how two `datasets` tables differ, up to the first row that does."""
    if theirs is None or ours is None or len(theirs) != len(ours):
        return (
            [] if theirs is ours else [f"{split} has {ours and len(ours)} rows, and its own {theirs and len(theirs)}"]
        )
    if sorted(theirs.column_names) != sorted(ours.column_names):
        return [f"{split} has the columns {ours.column_names}, and its own {theirs.column_names}"]
    lines = [
        f"{split}.{name} is {ours.features[name]}, and its own {kind}"
        for name, kind in theirs.features.items()
        if str(kind).replace("'path': Value('null')", "'path': Value('string')") != str(ours.features[name])
    ]
    for index, (their_row, row) in enumerate(zip(theirs, ours, strict=True)):
        if name := next((name for name in their_row if _plain(their_row[name]) != _plain(row[name])), None):
            return [*lines, f"{split}[{index}].{name} is {row[name]!r:.600}, and its own {their_row[name]!r:.600}"]
    return lines


def _plain(value):
    """Drop what makes no difference: null keys, which Arrow adds, and whether a tool call is JSON text."""
    if isinstance(value, dict) and value.get("role") == "tool_call" and isinstance(value["content"], str):
        value = value | {"content": json.loads(value["content"])}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list) and not (value and isinstance(value[0], int)):
        return list(map(_plain, value)) or None
    return value
