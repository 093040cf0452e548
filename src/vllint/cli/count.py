import json

from vllint.cli.console import output_to, say
from vllint.cli.options import Output, Paths, with_settings
from vllint.cli.running import check_report_path, execute, require_samples
from vllint.pipeline.counting import Count
from vllint.pipeline.plan import planned
from vllint.settings import Given


@with_settings
def count(given: Given, paths: Paths = None, output: Output = None) -> int:
    """Print each row's length and its media's grids and tokens, as JSON lines.

    Lengths of chat rows need a vocabulary: give --model a folder or a Hub id. Exits 1 if a row is too
    faulty to be measured.
    """
    with planned("count", paths or [], given) as plan:
        check_report_path("--output", output, plan.files)
        run = execute(plan)
        lacks_vocabulary = has_faults = False
        with output_to(output) as out:
            for path, row, _, entry in run.table():
                length, media, error, at_fault = Count(*entry)
                line = {"path": path, "row": row, "length": length, "media": media}
                out.write(json.dumps(line if error is None else line | {"error": error}) + "\n")
                lacks_vocabulary |= length is None and error is None
                has_faults |= at_fault
        report = run.report()
        if lacks_vocabulary and not plan.reporting.quiet:
            say(
                f"lengths are null: {report.model} has no vocabulary or no chat template; give a model folder or Hub id"
            )
        for finding in run.about_model:
            say(f"{finding.severity}[{finding.rule}]: {finding.message}")
    require_samples(report)
    return int(has_faults or report.errors > 0)
