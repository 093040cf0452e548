"""A linter for vision-language training data. The names in `__all__` are the supported interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vllint.errors import BatchError, VllintError
from vllint.version import __version__

if TYPE_CHECKING:
    from vllint.api import ScanResult, count, export, scan, stats
    from vllint.findings import Finding, NotChecked
    from vllint.guard import check_batch
    from vllint.scan_options import ScanOptions
    from vllint.writing.export import ExportResult

__all__ = [
    "BatchError",
    "ExportResult",
    "Finding",
    "NotChecked",
    "ScanOptions",
    "ScanResult",
    "VllintError",
    "__version__",
    "check_batch",
    "count",
    "export",
    "scan",
    "stats",
]

# Loaded on first use, so that the command line and a collator each import only their own part.
_HOMES = {
    "ExportResult": "writing.export",
    "Finding": "findings",
    "NotChecked": "findings",
    "ScanOptions": "scan_options",
    "ScanResult": "api",
    "check_batch": "guard",
    "count": "api",
    "export": "api",
    "scan": "api",
    "stats": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'vllint' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"vllint.{_HOMES[name]}"), name)
        return value
