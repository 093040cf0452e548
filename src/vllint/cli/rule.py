from typing import Annotated

from typer import Argument, Option

from vllint.cli.console import output_to
from vllint.cli.options import completing
from vllint.reporters import rule_docs
from vllint.rules import RULES, find_rule


def rule(
    name: Annotated[
        str | None,
        Argument(metavar="NAME", help="The rule to explain.", show_default=False, autocompletion=completing(RULES)),
    ] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print the rules as a documentation page.")] = False,
) -> int:
    """List the rules, or explain one with a failing row, a passing row and the remedy."""
    rules = list(RULES.values()) if name is None else [find_rule(name)]
    with output_to(None) as out:
        if markdown:
            out.write(rule_docs.page(rules))
        else:
            out.write(rule_docs.listing(rules) if name is None else rule_docs.explanation(rules[0]))
    return 0
