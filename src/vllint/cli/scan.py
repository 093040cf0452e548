from vllint.cli.options import Output, Paths, with_gate
from vllint.cli.plain_scan import run_scan
from vllint.settings import Given


@with_gate
def scan(given: Given, paths: Paths = None, output: Output = None) -> int:
    """Report the rows that would crash or silently corrupt training.

    Never writes to the data. Exits 0 with no errors, 1 with errors, and 2 if it could not do its job.
    """
    return run_scan(given, paths or [], output)
