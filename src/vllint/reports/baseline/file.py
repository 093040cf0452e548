"""The baseline file. It is committed to repositories, so every schema that was ever written must keep opening."""

import json
import os
from collections import Counter
from typing import Any, NamedTuple

from vllint.commands.writing.atomic import StagedFile, check_destination
from vllint.core.errors import VllintError
from vllint.core.findings import Severity
from vllint.core.messages import first_line
from vllint.core.secrets import without_secrets
from vllint.core.storage import is_url

SCHEMA = 1


class KnownFinding(NamedTuple):
    """What a finding is known by. It has no row number, so that rows may move."""

    path: str  # from the baseline's folder, or absolute; a name in <> is no file
    rule: str
    severity: Severity
    field: str
    content: str  # the digest of the row, or of the subject of a finding that has no row; else empty


class Baseline(NamedTuple):
    """The content of a baseline file."""

    counts: Counter[KnownFinding]
    labels: dict[str, str]  # by content
    losses: dict[KnownFinding, tuple[int, float]]  # for `lost-rows` and `no-rows`: the rows lost, and their share


def read(path: str) -> Baseline:
    if not os.path.isfile(path):
        raise VllintError(f"there is no baseline {path}; make it with `vllint scan --write-baseline {path}`")
    with open(path, "rb") as file:
        data = file.read()
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        why = "it holds a merge conflict" if b"\n<<<<<<< " in data else first_line(error)
        raise VllintError(f"{path} is not a baseline: {why}") from error
    if not isinstance(document, dict) or type(document.get("schema")) is not int:
        raise VllintError(f"{path} is not a baseline: it has no `schema`")
    if document["schema"] > SCHEMA:
        raise VllintError(f"{path} has schema {document['schema']}, and this vllint reads up to {SCHEMA}; upgrade it")
    if not isinstance(document.get("known"), list):
        raise VllintError(f"{path} is not a baseline: it has no list `known`")
    baseline = Baseline(Counter(), {}, {})
    for index, fields in enumerate(document["known"]):
        if not _is_entry(fields):
            raise VllintError(f"{path}: known[{index}] needs {', '.join(KnownFinding._fields)} and a count above 0")
        entry = KnownFinding(*(fields[name] for name in KnownFinding._fields))
        baseline.counts[entry] += fields["count"]
        if type(lost := fields.get("lost_rows")) is int:
            share = fields.get("lost_share")
            baseline.losses[entry] = lost, share if isinstance(share, int | float) else 1
        baseline.labels[fields["content"]] = without_secrets(str(fields.get("label", "")))
    return baseline


def _is_entry(fields: Any) -> bool:
    return (
        isinstance(fields, dict)
        and all(isinstance(fields.get(name), str) and "\0" not in fields[name] for name in KnownFinding._fields)
        and fields["severity"] in ("error", "warning")
        and type(fields.get("count")) is int
        and fields["count"] > 0
    )


def read_to_replace(path: str, protected: list[str]) -> Baseline:
    """Read the file that --write-baseline will replace. Only a baseline is, so that a typo costs no other file."""
    if path == "-" or is_url(path):
        raise VllintError("--write-baseline needs a local file, since the paths in it start at its folder")
    check_destination("--write-baseline", path, protected)
    if not os.path.exists(path) or not os.path.getsize(path):
        return Baseline(Counter(), {}, {})
    try:
        return read(path)
    except VllintError as error:
        raise VllintError(f"--write-baseline replaces only a baseline, so delete the file first: {error}") from error


def write(path: str, baseline: Baseline) -> None:
    """Write one sorted line for each finding, so that the file makes small diffs."""
    lines = []
    for entry, count in sorted(baseline.counts.items()):
        fields = entry._asdict() | {"count": count, "label": baseline.labels[entry.content]}
        if entry in baseline.losses:
            fields["lost_rows"], fields["lost_share"] = baseline.losses[entry]
        lines.append(json.dumps(fields, ensure_ascii=False))
    text = f'{{"schema": {SCHEMA}, "known": [' + ",".join(f"\n  {line}" for line in lines) + "\n]}\n"
    with StagedFile(path) as staged:
        staged.file.write(text.encode(errors="backslashreplace"))
        staged.seal()
        staged.commit()
