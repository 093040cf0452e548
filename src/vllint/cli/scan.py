import os
from dataclasses import replace

from vllint.cli.console import check_report_path, execute, output_to, require_samples, style_for
from vllint.cli.options import Output, Paths, with_gate
from vllint.commands.lint_rows import Lint
from vllint.commands.scan import Scan
from vllint.plan import planned
from vllint.reporters import find_reporter
from vllint.settings import Flags

_FORMATS = {".html": "html", ".sarif": "sarif", ".json": "json", ".xml": "junit"}  # by the suffix of --output


@with_gate
def scan(flags: Flags, paths: Paths = None, output: Output = None) -> int:
    """Report the rows that would crash or silently corrupt training.

    Never writes to the data. Exits 0 with no errors, 1 with errors, and 2 if it could not do its job.
    """
    if output and "format" not in flags.values and (form := _FORMATS.get(os.path.splitext(output)[1].lower())):
        flags = replace(flags, values=flags.values | {"format": form})
    with planned(paths or [], flags) as plan:
        reporter, output = find_reporter(plan.reporting.format), output or plan.reporting.output
        check_report_path("--output", output, plan.files)
        run = execute(Scan, plan, Lint(with_lengths=plan.reporting.format == "html"))
        report = run.report()
        with output_to(output) as out:
            reporter(report, out, style_for(out))
    require_samples(run)
    return int(not report.ok)
