"""What the commands do alike round a run."""

from vllint.cli.console import progress_bar, say
from vllint.errors import VllintError
from vllint.pipeline.atomic import check_destination
from vllint.pipeline.plan import Plan
from vllint.pipeline.run import Run
from vllint.report import Report


def check_report_path(option: str, path: str | None, protected: list[str]) -> None:
    if path not in (None, "-"):
        check_destination(option, str(path), protected, streams_allowed=True)


def check_text_or_json(command: str, form: str) -> None:
    if form not in ("text", "json"):
        raise VllintError(f"{command} writes text or json, not {form!r}")


def execute(plan: Plan) -> Run:
    with progress_bar(sum(part.source.size for part in plan.parts), plan.reporting.quiet) as progress:
        run = Run(plan, progress)
    if not plan.reporting.quiet and not (run.files and all(file.failure for file in run.files)):
        for notice in run.notices:
            say(notice)
    return run


def require_samples(report: Report) -> None:
    if report.failures:
        more = f" (and {len(report.failures) - 1} more files)" if len(report.failures) > 1 else ""
        raise VllintError(report.failures[0] + more)


def exit_status(report: Report) -> int:
    require_samples(report)
    return 0 if report.ok else 1
