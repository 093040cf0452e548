from vllint.cli.console import exit_status, output_to, style_for
from vllint.cli.options import Format, Output, Paths, ShowAll, with_settings
from vllint.cli.running import check_report_path, running
from vllint.pipeline.plan import open_sources, plan_job
from vllint.reporters import find_reporter
from vllint.settings import Settings


@with_settings
def scan(
    settings: Settings, paths: Paths, form: Format = "text", output: Output = None, show_all: ShowAll = False
) -> int:
    """Report the rows that would crash or silently corrupt training.

    Never writes to the data. Exits 0 with no errors, 1 with errors, and 2 if it could not do its job.
    """
    reporter = find_reporter(form)
    sources = open_sources(paths)
    check_report_path("--output", output, paths)
    with running(plan_job("scan", sources, settings), sources) as run:
        report = run.report()
        with output_to(output) as out:
            reporter(report, out, style_for(out, show_all))
    return exit_status(report)
