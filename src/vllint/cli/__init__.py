"""The command line: each command parses its flags, calls the library, and prints."""

import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from vllint.cli import count, explain, fix, rule, scan, stats, verify
from vllint.cli.console import say
from vllint.errors import VllintError
from vllint.version import __version__
from vllint.wording import first_line

FAILED = 2

app = typer.Typer(
    help="Find and repair the rows that would crash or silently corrupt vision-language training.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (scan.scan, fix.fix, count.count, stats.stats, verify.verify, explain.explain, rule.rule):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"vllint {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(FAILED)


def run(arguments: list[str]) -> int:
    """Returns the exit status."""
    try:
        status = app(arguments, prog_name="vllint", standalone_mode=False)
        return status if isinstance(status, int) else 0
    except VllintError as error:
        say(f"error: {error}")
    except typer.TyperException as error:
        say(f"error: {' '.join(error.format_message().split())}")
    except OSError as error:
        say(f"error: {error.filename + ': ' if isinstance(error.filename, str) else ''}{error.strerror or error}")
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except Exception as error:
        if os.environ.get("VLLINT_TRACEBACK"):
            raise
        say(f"error: vllint failed ({type(error).__name__}: {first_line(error)}); VLLINT_TRACEBACK=1 shows where")
    return FAILED


def main() -> NoReturn:
    # As an exception, so that temporary files are cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # No linear algebra is done, and idle threads would cost start-up time and rule out forking.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
