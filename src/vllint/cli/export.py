"""`vllint export`: scan, refuse or write, and say how to train on the result."""

from vllint.cli.console import output_to, say, with_progress, write_report
from vllint.commands.export.task import for_export
from vllint.commands.export.writing import Export
from vllint.commands.scan.scan import Scan
from vllint.core.messages import counted
from vllint.core.settings import Flags
from vllint.engine.plan import planned
from vllint.reports.formats import export_report, text
from vllint.reports.report import Report


def run_export(paths: list[str], flags: Flags, output: str, trainer_version: str | None) -> int:
    with planned(paths, for_export(flags)) as plan:
        export = Export(plan, output, trainer_version)
        report = Report(scan := with_progress(Scan, plan, export.task))
        if report.errors:
            write_report(report, text.write, None)
        result, how = export.write(scan)
        rules = ", ".join(report.by_rule)
        if not plan.reporting.quiet:
            say(*report.notices)
            if report.warnings:
                say(f"{counted(report.warnings, 'warning')} ({rules}), which `vllint scan` shows")
    with output_to(None) as out:
        out.write(export_report.text(result, export.task.exporter.makes, how) + "\n")
    return 0
