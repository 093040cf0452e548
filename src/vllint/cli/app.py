"""The commands, under Typer."""

import signal
import sys
from typing import Annotated

import typer

from vllint.cli import count, explain, fix, rule, scan, stats, verify
from vllint.errors import VllintError
from vllint.version import __version__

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
        raise typer.Exit(2)


def dispatch(arguments: list[str]) -> int:
    try:
        status = app(arguments, prog_name="vllint", standalone_mode=False)
    except typer.TyperException as error:
        raise VllintError(" ".join(error.format_message().split())) from error
    except typer.Abort:
        return 128 + signal.SIGINT
    return status if isinstance(status, int) else 0
