"""`vllint scan`, and a reader for its plainest command lines.

Importing Typer takes longer than scanning a small file, which a pre-commit hook would feel on every commit.
Whatever is not plain, or is wrong, is left to Typer.
"""

import os
from dataclasses import replace
from typing import Any

from vllint.cli.console import output_to, style_for
from vllint.cli.running import check_report_path, execute, exit_status
from vllint.config.values import PER_DATASET, PER_RUN, SWITCHES, WHOLE_NUMBERS
from vllint.pipeline.plan import planned
from vllint.reporters import find_reporter
from vllint.settings import Given, flag

_OPTIONS = {flag(name): name for name in (*PER_DATASET, *PER_RUN)}
_OPTIONS |= {"-m": "model", "-j": "jobs", "-o": "output", "-q": "quiet"}
_FORMATS = {".html": "html", ".sarif": "sarif", ".json": "json", ".xml": "junit"}  # by the suffix of --output
_REPEATABLE = ("select", "ignore", "columns")


def parse(arguments: list[str]) -> tuple[Given, list[str], str | None] | None:
    if arguments[:1] != ["scan"]:
        return None
    values: dict[str, Any] = {}
    paths, words = [], iter(arguments[1:])
    for word in words:
        option, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        name = _OPTIONS.get(option)
        if not word.startswith("-") or word == "-":
            paths.append(word)
        elif name is None or (name in SWITCHES and equals):
            return None
        elif name in SWITCHES:
            values[name] = True
        elif (value := value if equals else next(words, "-")).startswith("-"):
            return None
        elif name in _REPEATABLE:
            values.setdefault(name, []).append(value)
        elif name in (*WHOLE_NUMBERS, "fps"):
            if not (value.isascii() and value.isdigit() and len(value) < 15):
                return None
            values[name] = float(value) if name == "fps" else int(value)
        else:
            values[name] = value
    output = values.pop("output", None)
    return Given(values), paths, output


def run_scan(given: Given, paths: list[str], output: str | None) -> int:
    if output and "format" not in given.values and (form := _FORMATS.get(os.path.splitext(output)[1].lower())):
        given = replace(given, values=given.values | {"format": form})
    with planned("scan", paths, given) as plan:
        reporter, output = find_reporter(plan.reporting.format), output or plan.reporting.output
        check_report_path("--output", output, plan.files)
        if plan.reporting.format == "html":
            plan.tell_jobs(with_lengths=True)
        report = execute(plan).report()
        with output_to(output) as out:
            reporter(report, out, style_for(out))
    return exit_status(report)
