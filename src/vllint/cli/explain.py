import json
import os
import sys
import textwrap
from typing import Annotated, Any, TextIO

from typer import Argument

from vllint.cli.console import check_report_path, check_text_or_json, execute, output_to, require_samples
from vllint.cli.options import Output, TextOrJson, with_settings
from vllint.commands.explain import Matching, Suspects, suspects
from vllint.commands.lint_rows import Lint
from vllint.commands.scan import Scan
from vllint.errors import VllintError
from vllint.explain.causes import causes, summary
from vllint.explain.clues import Clue, read_clue
from vllint.plan import planned
from vllint.reporters.text import location
from vllint.runner import Run
from vllint.settings import Flags
from vllint.wording import counted, printable

_HEADINGS = {
    "exact": "Rows that fit the error",
    "batch": "Rows that are off by the same amount, as one sample of a larger batch would be",
    "possible": "Rows that would fit if they were truncated (give --max-length to be sure)",
}


@with_settings
def explain(
    flags: Flags,
    error: Annotated[str, Argument(metavar="ERROR", help="The error's text, or - to read it from stdin.")] = "-",
    paths: Annotated[list[str] | None, Argument(metavar="PATH", help="Datasets to find its rows in.")] = None,
    form: TextOrJson = "text",
    output: Output = None,
) -> int:
    """Go from a training error to its likely causes, and to the rows that fit its numbers.

    Exits 1 if faulty rows fit, and 2 if the error is not one that vllint knows.
    """
    check_text_or_json("explain", form)
    paths = paths or []
    if error != "-" and read_clue(error) is None and os.path.exists(error):  # the text is piped in
        error, paths = "-", [error, *paths]
    if error == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise VllintError("give the error's text in quotes, or pipe it in")
    clue = read_clue(_tail_of_stdin() if error == "-" else error)
    if clue is None:
        raise VllintError("this is not an error that vllint knows; run `vllint scan` to check the data")
    found = None
    check_report_path("--output", output, paths)
    if (paths or "train_config" in flags.values) and any(cause.rules for cause in causes(clue)):
        by_numbers = clue.have is not None and clue.need is not None
        with planned(paths, flags) as plan:
            check_report_path("--output", output, plan.files)
            run = execute(Run, plan, Matching(clue)) if by_numbers else execute(Scan, plan, Lint())
            require_samples(run)
            found = suspects(run, clue)
    with output_to(output) as out:
        (_write_json if form == "json" else _write_text)(clue, found, out)
    return int(found is not None and bool(found.totals["exact"] or found.totals["batch"]))


def _tail_of_stdin() -> str:
    tail = ""
    if hasattr(sys.stdin, "reconfigure"):
        sys.stdin.reconfigure(errors="replace")
    while text := sys.stdin.read(2**20):
        tail = tail[-(2**20) :] + text
    return tail


def _write_json(clue: Clue, found: Suspects | None, out: TextIO) -> None:
    report: dict[str, Any] = {
        "schema": 1,
        "summary": summary(clue),
        "tokens": clue.have,
        "features": clue.need,
        "causes": [{**cause._asdict(), "in_data": bool(cause.rules)} for cause in causes(clue)],
        "rows": [] if found is None else [row._asdict() for row in found.rows],
    }
    out.write(json.dumps(report) + "\n")


def _write_text(clue: Clue, found: Suspects | None, out: TextIO) -> None:
    ranked = causes(clue)
    in_data = any(cause.rules for cause in ranked)
    out.write(f"{summary(clue)}\n\n")
    out.write("Likely causes, in order:\n" if in_data else "The data is not the cause, and no scan can prevent this.\n")
    for rank, cause in enumerate(ranked, 1):
        rules = f" [{', '.join(cause.rules)}]" if cause.rules else ""
        text = textwrap.fill(
            cause.text + rules, 100, initial_indent=f"  {rank}. ", subsequent_indent=" " * 5, break_on_hyphens=False
        )
        out.write(text + "\n")
    if found is None:
        out.write("\nTo find the row, add the dataset's path, --model and --max-length.\n" if in_data else "")
        return
    for strength, heading in _HEADINGS.items():
        if rows := [row for row in found.rows if row.fit == strength][:10]:
            out.write(f"\n{heading}:\n")
            out.writelines(f"  {location(*row[:3])}: row {row.row}: {printable(row.message)}\n" for row in rows)
            if more := found.totals[strength] - len(rows):
                out.write(f"  and {more:,} more\n")
    if not found.rows:
        out.write(
            f"\nNo row of the {counted(found.scanned, 'row')} read fits. Check that --model, --max-length and the"
        )
        out.write("\npixel limits are those of the run; if they are, look to the causes outside the data.\n")
    if found.unmeasured:
        out.write(f"\nNot checked: {counted(found.unmeasured, 'row')} that could not be measured.\n")
