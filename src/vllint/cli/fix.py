import sys
from contextlib import nullcontext
from typing import Annotated

from typer import Option

from vllint.cli.console import check_report_path, execute, output_to, require_samples, say, style_for
from vllint.cli.options import Paths, with_gate
from vllint.commands.lint_rows import Lint
from vllint.commands.scan import Scan
from vllint.errors import VllintError
from vllint.plan import planned
from vllint.reporters import diff, find_reporter
from vllint.settings import Flags, share
from vllint.writing import destinations, staging


@with_gate
def fix(
    flags: Flags,
    paths: Paths = None,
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
    most = None if max_quarantine is None else share("--max-quarantine", max_quarantine, bare_percent=True)
    with planned(paths or [], flags) as plan:
        reporter = find_reporter(plan.reporting.format)
        to = None if show_diff else destinations.plan_destinations(plan, output, quarantine, most)
        if show_diff:
            destinations.require_rewritable(plan, in_place=False)
        check_report_path("--report", report_path, [*plan.files, *(to.paths if to else ())])
        run = execute(Scan, plan, Lint("diff" if show_diff else "data", unsafe, plan.reporting.format == "html"))
        require_samples(run)  # nothing is written from a file that was not understood
        written = []
        if to is None:
            with output_to(None) as out:
                diff.write(run, out, on_terminal=out.isatty())
        else:
            written = staging.write(run, to)
            for notice in (*destinations.misleading_suffixes(run, to), *destinations.stranded_media(run, to)):
                say(notice)
        report = run.report()
        report.written = written
        if in_place:
            report.sketcher = None  # the rows are no longer where they were read
        # With --diff, stdout is the patch.
        with nullcontext(sys.stderr) if show_diff and report_path is None else output_to(report_path) as out:
            reporter(report, out, style_for(out))
        return int(not report.ok or (show_diff and _would_mend_errors(run)))


def _would_mend_errors(run: Scan) -> bool:
    repaired = (result for file in run.files for _, _, result in run.rows(file) if result.rewrite)
    return any(finding.severity == "error" for result in repaired for finding in result.findings)
