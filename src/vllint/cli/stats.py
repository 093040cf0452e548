from vllint.cli.console import output_to
from vllint.cli.options import Output, Paths, TextOrJson, with_settings
from vllint.cli.running import check_report_path, check_text_or_json, execute, require_samples
from vllint.errors import VllintError
from vllint.pipeline.plan import planned
from vllint.pipeline.statistics import Statistics
from vllint.reporters import stats_report
from vllint.settings import Given


@with_settings
def stats(given: Given, paths: Paths = None, form: TextOrJson = "text", output: Output = None) -> int:
    """Show how long the rows are, and what each length limit and pixel limit would cost.

    Text is counted exactly with a model folder or Hub id; under a preset, its bytes give an upper bound.
    """
    check_text_or_json("stats", form)
    with planned("stats", paths or [], given) as plan:
        check_report_path("--output", output, plan.files)
        if not plan.parts:
            raise VllintError("none of the files is a dataset")
        run = execute(plan)
        require_samples(run.report())
        statistics = Statistics(run)
    with output_to(output) as out:
        (stats_report.write_json if form == "json" else stats_report.write_text)(statistics, out)
    return 0
