from vllint.cli.console import check_report_path, check_text_or_json, execute, output_to, require_samples
from vllint.cli.options import Output, Paths, TextOrJson, with_settings
from vllint.commands.stats import Profiling, Statistics
from vllint.errors import VllintError
from vllint.plan import planned
from vllint.reporters import stats_report
from vllint.runner import Run
from vllint.settings import Flags


@with_settings
def stats(flags: Flags, paths: Paths = None, form: TextOrJson = "text", output: Output = None) -> int:
    """Show how long the rows are, and what each length limit and pixel limit would cost.

    Text is counted exactly with a model folder or Hub id; under a preset, its bytes give an upper bound.
    """
    check_text_or_json("stats", form)
    with planned(paths or [], flags) as plan:
        check_report_path("--output", output, plan.files)
        if not plan.parts:
            raise VllintError("none of the files is a dataset")
        run = execute(Run, plan, Profiling())
        require_samples(run)
        statistics = Statistics(run)
    with output_to(output) as out:
        (stats_report.write_json if form == "json" else stats_report.write_text)(statistics, out)
    return 0
