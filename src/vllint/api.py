"""`vllint.scan`, for programs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from vllint.baseline.known import apply_baseline, load_baseline
from vllint.commands.scan import Scan
from vllint.errors import VllintError
from vllint.findings import Finding, NotChecked
from vllint.plan import planned
from vllint.report import Report
from vllint.reporters.json_report import SCHEMA
from vllint.scan_options import ScanOptions, StrPath
from vllint.settings import Flags


@dataclass(frozen=True, kw_only=True)
class ScanResult:
    ok: bool  # the command line would exit 0
    rows: int
    errors: int
    warnings: int
    findings: list[Finding] = field(repr=False)
    not_checked: list[NotChecked] = field(repr=False)
    summary: dict[str, Any] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The same as `--format json`."""
        return {"schema": SCHEMA, "summary": self.summary, "findings": [found._asdict() for found in self.findings]}


def scan(
    data: StrPath | Iterable[StrPath] | Iterable[Mapping[str, Any]] | None = None,
    *,
    config: StrPath | None = None,
    **options: Unpack[ScanOptions],
) -> ScanResult:
    """Lint a path, a list of paths, an iterable of rows, or a `datasets.Dataset`.

    No config file is read unless `config` names one, and no process is started unless `jobs` asks.
    Raises VllintError where the command line would exit 2.
    """
    if unknown := set(options) - set(ScanOptions.__annotations__):
        raise TypeError(f"scan() got an unexpected keyword argument {unknown.pop()!r}")
    if isinstance(data, Mapping):
        raise VllintError("scan takes many rows: put one row in a list, or pick one split of a DatasetDict")
    if hasattr(data, "to_dict") and hasattr(data, "iloc"):  # a pandas DataFrame, which iterates over its column names
        data = data.to_dict("records")  # type: ignore[union-attr]
    items: Any = [] if data is None else [data] if isinstance(data, str | os.PathLike) else data
    are_paths = isinstance(items, list | tuple) and all(isinstance(item, str | os.PathLike) for item in items)
    are_paths &= data is None or bool(are_paths and items)
    values = {"jobs": 1} | {name: value for name, value in options.items() if value is not None}
    flags = Flags(values, None if config is None else os.fspath(config), isolated=config is None)
    try:
        with planned(list(map(os.fspath, items)) if are_paths else [], flags, None if are_paths else items) as plan:
            baseline, run = load_baseline(plan), Scan(plan)
            report = Report(run, known=apply_baseline(run, baseline))
            if report.unrecognised:
                raise VllintError(report.unrecognised[0])
            return ScanResult(
                ok=report.ok,
                rows=report.rows,
                errors=report.errors,
                warnings=report.warnings,
                findings=list(report.findings),
                not_checked=report.not_checked,
                summary=report.summary,
            )
    except OSError as error:
        raise VllintError(f"{error.filename or 'scan'}: {error.strerror or error}") from error
