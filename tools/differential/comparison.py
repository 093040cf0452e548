"""vllint's verdict on a project, held against what the real trainer made of it."""

import contextlib
import io
import json
import lzma
import os
from pathlib import Path
from unittest import mock

from differential.project import Project

RECORDINGS = Path(__file__).parents[2] / "tests/trainers/recordings/projects"


def recorded(trainer: str) -> list[dict]:
    """Each has its seed, project and outcome."""
    return [
        json.loads(line) for line in lzma.decompress((RECORDINGS / f"{trainer}.jsonl.xz").read_bytes()).splitlines()
    ]


def run_vllint(project: Project, folder: Path, *command: str) -> tuple[int, str, str]:
    from vllint import cli

    config = ["--train-config", project.config] if project.config else []
    with (
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, project.environment, VLLINT_TRACEBACK="1"),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = cli.run([*command, *project.arguments, *config, "--isolated"])
    return status, out.getvalue(), err.getvalue()


def verdict(project: Project, folder: Path) -> tuple[str, str]:
    """One of red, withheld, warned and green, with vllint's words for it."""
    status, out, err = run_vllint(project, folder, "scan", "--format", "json")
    if not out:
        return "red", err.strip()
    report = json.loads(out)
    words = [f"{one['severity']}[{one['rule']}] {one['message']}" for one in report["findings"]]
    summary = report["summary"]
    withheld = [one["reason"] for one in summary["not_checked"] if summary["verdict"] == "unknown"]
    name = "red" if status else "withheld" if withheld else "warned" if words else "green"
    return name, "; ".join(list(dict.fromkeys(sorted(words) + withheld))[:4])


def harm(project: Project, outcome: dict) -> tuple[str, str]:
    """One of fails, corrupts, loses, spoiled and intact, with why."""
    if outcome["error"]:
        return "fails", outcome["error"]
    sequences, found = outcome["sequences"], {}
    trained = {word for sequence in sequences for word in sequence["trained"]}
    seen = {word for sequence in sequences for word in sequence["words"]}
    cut = {word for sequence in sequences if sequence["is_cut_in_answer"] for word in sequence["words"]}
    for sequence in sequences:
        rows = [row for row in project.rows if not set(sequence["words"]).isdisjoint(row.words + row.answers)]
        if sequence["media"] < sum(row.media for row in rows):
            found["corrupts"] = f"the sequence with {sequence['words'][0]} has lost media"
    for index, row in enumerate(project.rows):
        if seen.isdisjoint(row.words + row.answers):
            found |= {} if row.is_optional else {"loses": f"row {index} is left out"}
        elif row.is_split:
            pass
        elif row.answers and trained.isdisjoint(row.answers) and (cut | trained).isdisjoint(row.words):
            found["corrupts"] = f"no answer of row {index} is trained"
        elif not trained.issuperset(row.answers) or not seen.issuperset(row.words):
            found["loses"] = f"a part of row {index} is lost"
        if row.is_spoiled:
            found["spoiled"] = f"row {index} is spoiled"
    return next(((name, found[name]) for name in ("corrupts", "loses", "spoiled") if name in found), ("intact", ""))


# A verdict that is withheld claims nothing, so it is never wrong; the tool says how many there were.
_WRONG = {"fails": ("green", "warned"), "corrupts": ("green", "warned"), "loses": ("green",), "intact": ("red",)}


def disagreement(project: Project, outcome: dict, folder: Path) -> tuple[str, str | None]:
    """The two sides' names, and what is wrong if anything."""
    (ours, words), (real, why) = verdict(project, folder), harm(project, outcome)
    wrong = f"{project.slips}\n  trainer: {real} {why[:400]}\n  vllint: {ours} {words[:500]}"
    return f"{real}/{ours}", wrong if ours in _WRONG.get(real, ()) else None
