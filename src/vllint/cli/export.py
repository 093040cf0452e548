"""`vllint export`: scan, refuse or write, and say how to train on the result."""

from vllint.cli.console import output_to, say, with_progress, write_report
from vllint.commands.export import for_export
from vllint.commands.scan import Scan
from vllint.plan import planned
from vllint.report import Report
from vllint.reporters import export_report, text
from vllint.settings import Flags
from vllint.wording import counted
from vllint.writing.export import Export


def run_export(paths: list[str], flags: Flags, output: str, trainer_version: str | None) -> int:
    with planned(paths, for_export(flags)) as plan:
        export = Export(plan, output, trainer_version)
        report = Report(scan := with_progress(Scan, plan, export.task))
        if report.errors:
            write_report(report, text.write, None)
        result, how = export.write(scan)
        rules = ", ".join(report.by_rule)
        warned = [f"{counted(report.warnings, 'warning')} ({rules}), which `vllint scan` shows"] * bool(report.warnings)
        for notice in () if plan.reporting.quiet else (*report.notices, *warned):
            say(notice)
    with output_to(None) as out:
        out.write(export_report.text(result, export.task.exporter.makes, how) + "\n")
    return 0
