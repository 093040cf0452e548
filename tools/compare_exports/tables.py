"""In a trainer's interpreter: where two of its datasets differ."""

import json
import traceback


def record(compare, folders) -> None:
    """A case in which the trainer raises does not end the others."""
    for folder in folders:
        try:
            found = compare(folder)
        except Exception as error:
            traceback.print_exc()
            found = {"raised": f"the trainer raised {error!r:.300}"}
        (folder / "real.json").write_text(json.dumps(found))


def differences(split: str, own, ours) -> list[str]:
    if own is None or ours is None or len(own) != len(ours):
        return [] if own is ours else [f"{split} has {ours and len(ours)} rows, and its own {own and len(own)}"]
    if sorted(own.column_names) != sorted(ours.column_names):
        return [f"{split} has the columns {ours.column_names}, and its own {own.column_names}"]
    found = [
        f"{split}.{name} is {ours.features[name]}, and its own {kind}"
        for name, kind in own.features.items()
        if str(kind).replace("'path': Value('null')", "'path': Value('string')") != str(ours.features[name])
    ]
    for index, (real, row) in enumerate(zip(own, ours, strict=True)):
        if name := next((name for name in real if _plain(real[name]) != _plain(row[name])), None):
            return [*found, f"{split}[{index}].{name} is {row[name]!r:.600}, and its own {real[name]!r:.600}"]
    return found


def _plain(value):
    """A key that is null, which Arrow adds to fill a struct, is like none. ms-swift takes a call as text too."""
    if isinstance(value, dict) and value.get("role") == "tool_call" and isinstance(value["content"], str):
        value = value | {"content": json.loads(value["content"])}
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items() if one is not None}
    if isinstance(value, list) and not (value and isinstance(value[0], int)):
        return list(map(_plain, value)) or None
    return value
