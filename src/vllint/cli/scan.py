from vllint.cli.console import output_to, style_for
from vllint.cli.options import Output, Paths, with_gate
from vllint.cli.running import check_report_path, execute, exit_status
from vllint.pipeline.plan import planned
from vllint.reporters import find_reporter
from vllint.settings import Given


@with_gate
def scan(given: Given, paths: Paths = None, output: Output = None) -> int:
    """Report the rows that would crash or silently corrupt training.

    Never writes to the data. Exits 0 with no errors, 1 with errors, and 2 if it could not do its job.
    """
    with planned("scan", paths or [], given) as plan:
        reporter, output = find_reporter(plan.reporting.format), output or plan.reporting.output
        check_report_path("--output", output, plan.files)
        if plan.reporting.format == "html":
            plan.tell_jobs(with_lengths=True)
        report = execute(plan).report()
        with output_to(output) as out:
            reporter(report, out, style_for(out))
    return exit_status(report)
