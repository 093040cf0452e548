import json

from vllint.cli.console import check_report_path, execute, output_to, require_samples, say
from vllint.cli.options import Output, Paths, with_settings
from vllint.commands.count import Count
from vllint.plan import planned
from vllint.runner import Run
from vllint.settings import Flags


@with_settings
def count(flags: Flags, paths: Paths = None, output: Output = None) -> int:
    """Print each row's length and its media's grids and tokens, as JSON lines.

    Lengths of chat rows need a vocabulary: give --model a folder or a Hub id. Exits 1 if a row is too
    faulty to be measured.
    """
    with planned(paths or [], flags) as plan:
        check_report_path("--output", output, plan.files)
        run = execute(Run, plan, Count())
        lacks_vocabulary = has_faults = False
        with output_to(output) as out:
            for path, row, _, (fields, at_fault) in run.entries():
                out.write(json.dumps({"path": path, "row": row, **fields}) + "\n")
                lacks_vocabulary |= fields["length"] is None and "error" not in fields
                has_faults |= at_fault
        if lacks_vocabulary and not plan.reporting.quiet:
            say(f"lengths are null: {run.model} has no vocabulary or no chat template; give a model folder or Hub id")
        for finding in run.about_model:
            say(f"{finding.severity}[{finding.rule}]: {finding.message}")
    require_samples(run)
    return int(has_faults or any(finding.severity == "error" for finding in run.about_model))
