"""The commands that a shell script would run, each with its arguments and environment. Nothing is ever run."""

import os
import re
from collections import ChainMap
from typing import NamedTuple

from vllint.errors import VllintError
from vllint.trainers.shell.syntax import NAME, ShellSyntaxError, Simple, simple_commands
from vllint.trainers.shell.words import LONGEST, as_written, fields, joined, unknown, unresolved_in

__all__ = ["Command", "as_written", "commands_in", "is_script", "unresolved_in"]

_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch")
_MOST_STEPS, _MOST_TEXT = 20_000, 16 * LONGEST
_ASSIGNMENT = re.compile(rf"({NAME})(\+?)=(.*)", re.DOTALL)
_DEFAULTED = re.compile(rf"\$\{{({NAME}):?=")
_DECLARES = ("export", "declare", "typeset", "local", "readonly")
_OPENS, _CLOSES = ("if", "case", "for", "while", "until", "select"), ("fi", "esac", "done")
_KEYWORDS = ("then", "do", "else", "elif", "!", "{", "}", *_OPENS, *_CLOSES)
_TESTS = ("[", "[[", "test")
# These only choose an interpreter.
_ACTIVATES = re.compile(r"(\bactivate|conda\.sh)\0?$|\b(conda|mamba|micromamba)\b.* hook")


class Command(NamedTuple):
    """Its texts may hold something unresolved: see `unresolved_in`."""

    words: list[str]
    environment: dict[str, str]  # what the script exports, or sets for this command
    folder: str  # its working directory
    line: int
    unread: tuple[str, ...]  # earlier lines that may have set anything


def is_script(path: str) -> bool:
    if path.endswith((*_SUFFIXES, ".yaml", ".yml", ".json")) or not os.path.isfile(path):
        return path.endswith(_SUFFIXES)
    try:
        with open(path, "rb") as file:
            return file.read(5).removeprefix(b"\xef\xbb\xbf").startswith(b"#!")
    except OSError:
        return False


def commands_in(path: str) -> list[Command]:
    """In order, whatever condition they stand under. A variable that the script does not set is the environment's."""
    shell = _Shell(path)
    try:
        shell.follow(_parsed(path))
    except OSError as error:
        raise VllintError(f"can't read {path}: {error.strerror}") from error
    except ShellSyntaxError as error:
        raise VllintError(f"{path} can't be read as a shell script: {error}") from error
    except RecursionError as error:
        raise VllintError(f"{path} can't be read as a shell script: it is nested too deeply") from error
    return shell.commands


def _parsed(path: str) -> list[Simple]:
    if os.path.getsize(path) > LONGEST or not os.path.isfile(path):
        raise ShellSyntaxError(f"it is no file of at most {LONGEST:,} bytes")
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read()
    if "\0" in text:
        raise ShellSyntaxError("it is not UTF-8 text")
    return list(simple_commands(text))


class _Shell:
    def __init__(self, path: str) -> None:
        self.commands: list[Command] = []
        self._own = {"0": [os.path.abspath(path)], "BASH_SOURCE": [os.path.abspath(path)], "PWD": [os.getcwd()]}
        self._variables = ChainMap(self._own, {name: [value] for name, value in os.environ.items()})
        self._exported, self._exports_all = set(os.environ) - {"PWD"}, False
        self._functions: dict[str, list[Simple]] = {}
        self._blocks: list[set[str]] = []  # the variables that each open `if`, `case` or loop has set
        self._unread: tuple[str, ...] = ()
        self._steps = self._text = 0

    def follow(self, script: list[Simple]) -> None:
        rest, is_conditional = iter(script), False
        for one in rest:
            if one.end == "()" or one.words[:1] == ["function"]:
                names = [word for word in one.words if word != "function"] or [""]
                body = [one._replace(words=names[1:])]
                depth = names.count("{") - names.count("}")
                while (depth or not body[-1].words) and (inner := next(rest, None)):
                    body.append(inner)
                    depth += inner.words.count("{") - inner.words.count("}")
                self._functions[names[0]] = body
                continue
            words = self._after_keywords(one.words)
            self._blocks += [set()] * is_conditional
            self._take(words, one.line)
            if is_conditional or one.end.startswith((";;", ";&")):
                self._leave_branch(closes=is_conditional)
            if one.words:
                is_test = bool(words) and (words[0] in _TESTS or words[-1] == "]]" or words[0].startswith("(("))
                is_conditional = one.end == "||" or (one.end == "&&" and (is_test or is_conditional))

    def _after_keywords(self, words: list[str]) -> list[str]:
        for at, word in enumerate(words):
            if word not in _KEYWORDS:
                return words[at:]
            if word in _OPENS:
                self._blocks.append(set())
            elif word in ("else", "elif", *_CLOSES):
                self._leave_branch(closes=word in _CLOSES)
            if word in ("for", "select", "case"):
                for name in words[at + 1 : at + 2] if word != "case" else ():
                    self._set(name, [unknown(f"${name}, which a loop sets")])
                break
        return []

    def _leave_branch(self, closes: bool) -> None:
        """Whether it ran is not known, and so neither is anything that it set."""
        for name in self._blocks[-1].copy() if self._blocks else ():
            self._own[name] = [unknown(f"${name}, which is set under a condition")]
        if closes and self._blocks and (names := self._blocks.pop()) and self._blocks:
            self._blocks[-1] |= names

    def _take(self, words: list[str], line: int) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or self._text > _MOST_TEXT:
            raise ShellSyntaxError(f"it has more than {_MOST_STEPS:,} commands, or expands to too much text")
        first = next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
        if first == len(words) or words[first] in _DECLARES:
            exports = "export" in words or "-x" in words
            for word in words:
                self._assign(word, exports and word not in _DECLARES)
            return
        for word in words[1:] if words[0] == ":" else ():
            if default := _DEFAULTED.search(word):
                self._set(default[1], [joined(word, self._variables)])
        expanded = [field for word in words[first:] for field in fields(word, self._variables)]
        self._text += sum(map(len, expanded))
        if expanded and not self._is_built_in(expanded[0], expanded[1:], line):
            own = dict[str, list[str]]()
            for name, _, value in (word.partition("=") for word in words[:first]):
                own[name] = [joined(value, self._variables.new_child(own))]
            exported = {name: self._own[name] for name in self._exported.intersection(self._own)} | own
            self._text += 16 * len(exported)
            environment = {name: values[0] if values else "" for name, values in exported.items()}
            self.commands.append(Command(expanded, environment, self._own["PWD"][0], line, self._unread))

    def _assign(self, word: str, exports: bool) -> None:
        name = word
        if found := _ASSIGNMENT.match(word):
            name, adds, value = found.groups()
            before = self._variables.get(name, []) if adds else []
            if value.startswith("("):
                inner = [one for simple in simple_commands(value[1:-1]) for one in simple.words]
                self._set(name, before + [field for one in inner for field in fields(one, self._variables)])
            else:
                self._set(name, ["".join(before[:1]) + joined(value, self._variables)])
        elif exports and word.startswith(("$", "`", '"')):  # export $(cat .env)
            self._unread += (f"export {word}",)
        if exports or self._exports_all:
            self._exported.add(name)

    def _set(self, name: str, values: list[str]) -> None:
        self._text += sum(map(len, values)) + len(values)
        if self._blocks and values != self._variables.get(name):
            self._blocks[-1].add(name)
        self._own[name] = values

    def _is_built_in(self, name: str, arguments: list[str], line: int) -> bool:
        if name in self._functions:
            given = {str(at): [value] for at, value in enumerate(arguments, 1)} | {"@": arguments, "*": arguments}
            self._variables = self._variables.new_child(given)
            self.follow(self._functions[name])
            self._variables = self._variables.parents
        elif name in ("cd", "pushd") and arguments:
            self._set("PWD", [os.path.normpath(os.path.join(self._own["PWD"][0], arguments[-1]))])
        elif name == "unset":
            for variable in arguments:
                self._set(variable, [])
        elif name == "set":
            for flags in (one for one in arguments if re.fullmatch(r"[-+][b-z]*a[a-z]*|allexport", one)):
                self._exports_all = "+" not in flags[0] + arguments[0]
        elif name in ("source", ".", "eval", "read") and arguments:
            self._include(name, arguments, line)
        else:
            return False
        return True

    def _include(self, name: str, arguments: list[str], line: int) -> None:
        path = os.path.join(self._own["PWD"][0], arguments[0])
        if name == "read":
            for variable in filter(str.isidentifier, arguments):
                self._set(variable, [unknown(f"${variable}, which is read from the input")])
        elif not _ACTIVATES.search(arguments[0]):
            try:
                included = None if name == "eval" or "\0" in path else _parsed(path)
            except (OSError, ShellSyntaxError):
                included = None
            if included is None:
                self._unread += (as_written(f"{name} {arguments[0]}"),)
            self.follow([one._replace(line=line) for one in included or ()])
