import json

from vllint.cli.console import exit_status, output_to, say
from vllint.cli.options import Output, Paths, with_settings
from vllint.cli.running import check_report_path, running
from vllint.pipeline.plan import open_sources, plan_job
from vllint.settings import Settings


@with_settings
def count(settings: Settings, paths: Paths, output: Output = None) -> int:
    """Print each row's length and its media's grids and tokens, as JSON lines.

    Lengths of chat rows need a vocabulary: give --model a folder or a Hub id. Exits 1 if a row is too
    faulty to be measured.
    """
    sources = open_sources(paths)
    check_report_path("--output", output, paths)
    with running(plan_job("count", sources, settings), sources) as run:
        lacks_vocabulary = False
        with output_to(output) as out:
            for line in run.counts():
                out.write(json.dumps(line) + "\n")
                lacks_vocabulary |= line["length"] is None and "error" not in line
        if lacks_vocabulary:
            lacking = "vocabulary" if run.session.model.tokenizer is None else "chat template"
            say(f"{run.session.model.name} has no {lacking}, so lengths are null; give a model folder or Hub id")
        for finding in run.about_model:
            say(f"{finding.rule}: {finding.message}")
        report = run.report()
    return exit_status(report) or int(report.tally.failing_rows > 0)
