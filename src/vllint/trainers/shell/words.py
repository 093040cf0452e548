"""What the shell makes of a word: quotes, variables, arithmetic, braces and patterns.

What can't be known without running something stays in the result as it was written, between two NULs. No script holds
one, so the mark survives being copied from variable to variable.
"""

import ast
import glob
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from vllint.trainers.shell.syntax import NAME, ShellSyntaxError, closed

LONGEST = 2**20  # of all that one word expands to
Variables = Mapping[str, list[str]]  # a plain one is an array of one

_UNKNOWN = re.compile("\0([^\0]*)\0")
_PART = re.compile(rf"""\\.|\$(?:{NAME}|[\d@*#?$!-])|(?P<opens>\$[({{']|[<>]\(|['"`])|[^\\$'"`<>]+|.""", re.DOTALL)
_PARAMETER = re.compile(rf"({NAME}|\d+|[@*#?$!-])(?:\[([@*]|\d{{1,6}})\])?(?:(:?[-=?+])(.*))?", re.DOTALL)
_BRACES = re.compile(r"(?<![$\\])\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}\s'\"]*,[^{}\s'\"]*))\}")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\$\{[^}]*\}|\$\([^)]*\)""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_OWN_FOLDER = r"""dirname (?:-- )?"?(?:\$\((?:realpath|readlink -f) )?"?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)?"?"""
_FINDS_ITSELF = re.compile(rf"""{_OWN_FOLDER}|cd (?:-- )?"?\$\({_OWN_FOLDER}\)([/.]*)"?[^;()]*(?:&&|;) *pwd(?: -P)?""")
_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
}


def unknown(written: str) -> str:
    return f"\0{as_written(written)}\0"


def unresolved_in(text: str) -> str | None:
    """The first thing in an expanded word that could not be resolved."""
    return found[1] if (found := _UNKNOWN.search(text)) else None


def as_written(text: str) -> str:
    return text.replace("\0", "")


def joined(word: str, variables: Variables) -> str:
    """As on the right of an assignment, where nothing is split or matched."""
    return "".join(" " if text is None else text for text, _ in _pieces(word, variables))


def fields(word: str, variables: Variables) -> list[str]:
    """The arguments that a word of a command becomes."""
    return [field for one in _without_braces(word) for field in _fields(one, variables)]


def _without_braces(word: str) -> list[str]:
    done, pending, size = [], [word], 0
    while pending:
        word = pending.pop()
        if not (found := _BRACES.search(_QUOTED.sub(lambda quoted: "_" * len(quoted[0]), word))):
            done.append(word)
            continue
        first, last = found[1], found[2]
        choices = word[found.start() + 1 : found.end() - 1].split(",") if found[3] else range(int(first), int(last) + 1)
        if (size := size + len(choices) * len(word)) > LONGEST:
            return [unknown(word)]
        width = len(first) if first and first[0] == "0" else 0
        pending += [word[: found.start()] + str(one).zfill(width) + word[found.end() :] for one in reversed(choices)]
    return done


def _fields(word: str, variables: Variables) -> Iterator[str]:
    field: list[tuple[str, bool]] = []
    for text, is_quoted in (*_pieces(word, variables, splits=True), (None, False)):
        if text is not None:
            field += [(text, is_quoted)] * bool(text or is_quoted)
        elif field:
            whole, matches = "".join(part for part, _ in field), []
            if "\0" not in whole and any(glob.has_magic(part) for part, quoted in field if not quoted):
                pattern = "".join(glob.escape(part) if quoted else part for part, quoted in field)
                matches = sorted(glob.glob(pattern, root_dir=as_written(variables["PWD"][0])))
            yield from matches or [whole]
            field = []


def _pieces(word: str, variables: Variables, splits: bool = False, quoted: bool = False) -> Iterator[Any]:
    """Each text with whether it is quoted. A text of None ends an argument."""
    at = size = 0
    if not quoted and (word == "~" or word.startswith("~/")):
        word = '"$HOME"' + word[1:]
    while part := _PART.match(word, at):
        is_opener = part["opens"] and (not quoted or part[0] in ("$(", "${", "`"))
        at = closed(word, at) if is_opener else part.end()
        text = word[part.start() : at]
        if text[0] == "\\":
            if text != "\\\n":
                yield (text if quoted and text[-1] not in '$`"\\' else text[-1]), True
        elif is_opener and text[0] == "'":
            yield text[1:-1], True
        elif is_opener and text[0] == '"':
            yield from _pieces(text[1:-1], variables, quoted=True) if len(text) > 2 else [("", True)]
        elif is_opener and text[1] == "'":
            yield re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1]) or unknown(found[0]), text[2:-1]), True
        elif is_opener or (text[0] == "$" and text not in ("$", "$'")):
            values = _expansion(text, variables)
            if (size := size + sum(map(len, values))) > LONGEST:
                raise ShellSyntaxError(f"{text[:40]} expands to more than {LONGEST:,} characters")
            if splits:
                values = [one for value in values for one in _split(value)]
            for index, value in enumerate(values):
                yield from [(None, False)] * bool(index)
                yield value, quoted
        else:
            yield text, quoted


def _split(value: str) -> list[str]:
    """At white space, but not within what is unresolved."""
    found = re.findall(r"(?:\0[^\0]*\0|[^ \t\n\0])+", value)
    return [""] * value[:1].isspace() + found + [""] * value[-1:].isspace()


def _expansion(text: str, variables: Variables) -> list[str]:
    if text.startswith("$((") and text.endswith("))"):
        return [_arithmetic(joined(f'"{text[3:-2]}"', variables), variables) or unknown(text)]
    if text[0] != "$" or text[1] == "(":
        command = text[1:-1].removeprefix("(").strip()
        if own := len(command) < 200 and _FINDS_ITSELF.fullmatch(command):
            return [os.path.normpath(os.path.dirname(variables["0"][0]) + (own[1] or ""))]
        return variables["PWD"] if command == "pwd" else [unknown(text)]
    if not (found := _PARAMETER.fullmatch(text[2:-1] if text[1] == "{" else text[1:])):
        return [unknown(text)]
    name, index, test, other = found.groups()
    values = variables.get(name)
    if values is not None and index != "@" and name != "@":
        values = [" ".join(values)] if "*" in (index, name) else values[int(index or 0) :][:1]
    if not test or (values and unresolved_in("".join(values))):
        return [unknown(text)] if values is None else values
    is_set = values is not None and (test[0] != ":" or any(values))
    if test[-1] == "+":
        return [joined(other, variables)] if is_set else []
    if values is not None and is_set:
        return values
    return [unknown(text) if test[-1] == "?" else joined(other, variables)]


def _arithmetic(expression: str, variables: Variables) -> str | None:
    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATIONS[type(node.op)](value(node.left), value(node.right))
        return int(variables[node.id][0] if isinstance(node, ast.Name) else ast.unparse(node))

    try:
        return str(value(ast.parse(expression.strip(), mode="eval").body)) if len(expression) < 200 else None
    except (SyntaxError, ValueError, LookupError, ArithmeticError):
        return None
