import sys
from contextlib import nullcontext
from typing import Annotated

from typer import Option

from vllint.cli.console import exit_status, output_to, say, style_for
from vllint.cli.options import Format, Paths, ShowAll, with_settings
from vllint.cli.running import check_report_path, running
from vllint.errors import VllintError
from vllint.pipeline import writing
from vllint.pipeline.plan import open_sources, plan_job
from vllint.reporters import diff, find_reporter
from vllint.settings import Settings


@with_settings
def fix(
    settings: Settings,
    paths: Paths,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PATH", help="Write the data here; a folder for several inputs.")
    ] = None,
    in_place: Annotated[bool, Option("--in-place", help="Replace each input, atomically.")] = False,
    show_diff: Annotated[bool, Option("--diff", help="Print the changes and write nothing.")] = False,
    unsafe: Annotated[bool, Option("--unsafe", help="Also make repairs that change what the model learns.")] = False,
    quarantine: Annotated[str | None, Option(metavar="FILE", help="Move rows that still have errors here.")] = None,
    max_quarantine: Annotated[
        str | None, Option(metavar="SHARE", help="The most of a file to quarantine. Default: 20%, but for small files.")
    ] = None,
    report_path: Annotated[str | None, Option("--report", metavar="FILE", help="Write the report here.")] = None,
    form: Format = "text",
    show_all: ShowAll = False,
) -> int:
    """Rewrite the rows that can be repaired, and leave the rest byte for byte.

    Needs one of --output, --in-place and --diff. Exits 1 if errors remain in what it wrote, or, with
    --diff, in the data as it stands.
    """
    if (output is not None) + in_place + show_diff != 1:
        raise VllintError("fix needs exactly one of --output PATH, --in-place and --diff")
    if show_diff and quarantine is not None:
        raise VllintError("--diff writes nothing, so it can't go with --quarantine")
    if output == "-":
        raise VllintError("--output needs a file, since the data is written atomically")
    reporter, share = find_reporter(form), _share(max_quarantine)
    sources = open_sources(paths)
    to = None if show_diff else writing.plan_destinations(sources, output, quarantine, share)
    check_report_path("--report", report_path, [*paths, *(to.paths if to else ())])
    with running(plan_job("fix", sources, settings, unsafe=unsafe), sources) as run:
        before = run.report()
        exit_status(before)  # nothing is written from a file that was not understood
        written = []
        if to is None:
            with output_to(None) as out:
                diff.write(run, out, on_terminal=out.isatty())
        else:
            written = writing.write(run, to)
            for notice in writing.stranded_media(run, to):
                say(notice)
        report = run.report()
        report.written = written
        # With --diff, stdout is the patch.
        with nullcontext(sys.stderr) if show_diff and report_path is None else output_to(report_path) as out:
            reporter(report, out, style_for(out, show_all))
        mends_errors = show_diff and any(
            result.repair and any(finding.severity == "error" for finding in result.findings)
            for file in run.files
            for result in file.rows()
        )
    return exit_status(report) or int(mends_errors)


def _share(text: str | None) -> float | None:
    """20%, 0.2 and 20 all mean a fifth."""
    if text is None:
        return None
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise VllintError(f"--max-quarantine takes a share such as 20% or 0.2, not {text!r}")
    return number / 100 if text.endswith("%") or number > 1 else number
