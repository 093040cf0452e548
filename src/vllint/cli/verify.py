import json
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Option

from vllint.cli.console import check_report_path, check_text_or_json, output_to, progress_bar, say
from vllint.cli.options import Output, Paths, TextOrJson, with_settings
from vllint.errors import VllintError
from vllint.plan import planned
from vllint.reporters.text import location
from vllint.settings import Flags
from vllint.wording import counted, printable

if TYPE_CHECKING:
    from vllint.commands.verify import Verification


@with_settings
def verify(
    flags: Flags,
    paths: Paths = None,
    rows: Annotated[int, Option(metavar="N", min=1, help="How many rows to draw, evenly from all files.")] = 100,
    form: TextOrJson = "text",
    output: Output = None,
) -> int:
    """Compare the fast engine with the real processor on a sample of rows.

    Exits 1 on any disagreement, and 2 if no row could be compared.
    """
    from vllint.commands import verify as verifying

    check_text_or_json("verify", form)
    with planned(paths or [], flags) as plan:
        if any(part.job.settings.no_media for part in plan.parts):
            raise VllintError("verify runs the processor on the media, so it can't go with --no-media")
        check_report_path("--output", output, plan.files)
        sample, total = verifying.draw(plan.parts, rows)
        if not sample:
            raise VllintError("there are no rows to compare")
        with progress_bar(len(sample), plan.reporting.quiet) as progress:
            result = verifying.verify(sample, total, progress)
    if not result.compared:
        raise VllintError(f"no row could be compared: {'; '.join(result.not_compared)}")
    for notice in () if plan.reporting.quiet else (*plan.notices, *result.notices):
        say(notice)
    with output_to(output) as out:
        (_write_json if form == "json" else _write_text)(result, out)
    return 1 if result.disagreements else 0


def _write_json(result: "Verification", out: TextIO) -> None:
    summary = {
        "rows": result.rows,
        "sampled": result.sampled,
        "compared": result.compared,
        "lengths_compared": result.lengths_compared,
        "disagreements": len(result.disagreements),
        "not_compared": [{"rows": rows, "reason": reason} for reason, rows in result.not_compared.items()],
        "transformers": result.transformers,
    }
    found = [disagreement._asdict() for disagreement in result.disagreements]
    out.write(json.dumps({"schema": 1, "summary": summary, "disagreements": found}) + "\n")


def _write_text(result: "Verification", out: TextIO) -> None:
    for path, row, line, what, fast, real in result.disagreements:
        out.write(printable(f"{location(path, row, line)}: {what}: fast gives {fast}, the processor {real}") + "\n")
    out.write(
        f"Compared {result.compared:,} of {counted(result.rows, 'row')} with transformers {result.transformers}.\n"
    )
    for reason, rows in result.not_compared.items():
        out.write(f"Not checked in {counted(rows, 'row')}: {reason}.\n")
    if grids_only := result.compared - result.lengths_compared:
        out.write(f"Lengths were not checked in {counted(grids_only, 'row')}: only the media's grids.\n")
    found = len(result.disagreements)
    out.write(f"{counted(found, 'disagreement')}.\n" if found else "The engines agree on every compared row.\n")
