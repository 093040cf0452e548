"""Jinja's sandbox with the helpers that transformers offers, and a variant that watches how a template reads text."""

import json
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from vllint.data.dialects.sample import HOLE, TAG

# `generation` blocks only mark the trained text; they render as their content.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_ESCAPED_HOLE = "\\U000f0"
_ANY_TAG = re.compile(r"<[^<>\s]+>")
_OPEN_TAG = re.compile(rf"<[^<>\s]*{HOLE.pattern}")  # which what fills the hole could close
_DICT_NAMES = frozenset(dir(dict))
# Filters and tests that do the same whatever a text says, and those that only pick from a list or a mapping.
_BLIND = {"string", "safe", "default", "d", "defined", "undefined", "none", "iterable", "mapping", "sequence"}
_BLIND |= {"number", "boolean", "true", "false"}
_PICKING = {"first", "last", "length", "count", "list", "reverse", "items", "join", "map"}
_PICKING |= {"select", "reject", "selectattr", "rejectattr"}
_SEARCHING = ("startswith", "endswith", "split", "rsplit", "partition", "rpartition", "replace")
_COMPARING = ("==", "!=", "eq", "ne", "equalto")
_STRIPPING = ("trim", "strip", "lstrip", "rstrip")


class Sandbox(ImmutableSandboxedEnvironment):
    """The Jinja environment in which transformers renders chat templates."""

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        self.filters["tojson"] = _to_json
        self.globals.update(raise_exception=_raise, strftime_now=lambda form: datetime.now().strftime(form))

    def template(self, source: str) -> Template:
        source = _GENERATION.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source)
        return self.from_string(self.parse(source))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # As Jinja does, without first catching an AttributeError, which is most of what a render costs.
        if type(obj) is dict and attribute in obj and attribute not in _DICT_NAMES:
            return obj[attribute]
        return super().getattr(obj, attribute)


class Watcher(Sandbox):
    """A sandbox for rendering outlines, whose holes stand for the wording of many rows.

    It notices when a template does more with a text than join it, strip it, search it for a tag and write it out.
    """

    def __init__(self) -> None:
        super().__init__()
        self._reads, self._absent = False, set[str]()
        self.filters["modulo"] = operator.mod
        for table in (self.filters, self.tests):
            table.update({name: self._watched(name, function) for name, function in table.items()})
        self.filters["taken_apart"] = self._taken_apart

    def vouched(self, render: Callable[[], str], absent: set[str]) -> str:
        """Render, or raise TypeError if the result could depend on what fills the holes.

        Tags that the template searches for, and that an outline would not show, are added to `absent`.
        """
        self._reads, self._absent = False, absent
        with suppress(Exception):  # a refusal may quote the text
            if _ESCAPED_HOLE not in (text := render()) and not self._reads:
                return text
        raise TypeError("the template reads the text")

    def parse(self, source: str, name: str | None = None, filename: str | None = None) -> Any:
        return _OperatorsAsCalls().visit(super().parse(source, name, filename)).set_environment(self)

    def getattr(self, obj: Any, attribute: str) -> Any:
        self._reads |= attribute in ("format", "format_map") and _has_hole(obj)  # Jinja hides these from `call`
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        self._reads |= _has_hole(argument) or (_has_hole(obj) and not isinstance(argument, str))
        return super().getitem(obj, argument)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list | tuple):
            self._reads |= _may_hold_hole(owner)
        elif _has_hole(owner):
            self._note(function.__name__, owner, *arguments)
            self._reads |= function.__name__ in ("startswith", "endswith") and len(arguments) > 1  # from an offset
        elif not isinstance(function, Macro) and function is not Namespace:
            self._reads |= any(map(_may_hold_hole, (*arguments, *named.values())))
        return super().call(context, function, *arguments, **named)

    def _watched(self, name: str, function: Any) -> Callable[..., Any]:
        skipped = hasattr(function, "jinja_pass_arg")  # Jinja's own context comes first

        def watched(*arguments: Any, **named: Any) -> Any:
            self._note(name, *arguments[skipped:], *named.values())
            return function(*arguments, **named)

        vars(watched).update(getattr(function, "__dict__", {}))
        return watched

    def _taken_apart(self, value: Any) -> Any:
        self._reads |= _has_hole(value)
        return value

    def _note(self, name: str, value: Any, *others: Any) -> None:
        """Record whether the filter, test or method `name` reads the wording of its arguments."""
        if name in _BLIND or not any(map(_may_hold_hole, (value, *others))):
            return
        other = others[0] if others else None
        if name == "in" and isinstance(other, dict) and not _may_hold_hole([value, *other]):
            return
        if name in (*_COMPARING, "in") and not _may_hold_hole(value):
            value, other = other, value
        elif name == "in" or any(map(_may_hold_hole, others)):
            name = "unknown"
        if not _has_hole(value):
            is_unlike = name in _COMPARING and not isinstance(other, list | tuple | dict)
            self._reads |= name not in _PICKING and not is_unlike
        elif name in _STRIPPING:
            self._reads |= other is not None and not str(other).isspace()
        elif name in (*_SEARCHING, "in") and isinstance(other, str) and _ANY_TAG.fullmatch(other):
            if not TAG.fullmatch(other):
                self._absent.add(other)
            self._reads |= _OPEN_TAG.search(value) is not None
        else:
            self._reads |= name not in _COMPARING or bool(other)  # an empty text has no hole


class _OperatorsAsCalls(NodeTransformer):
    """Rewrites comparisons, slices, loops and % as calls. Jinja leaves them to Python, out of the Watcher's sight."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> nodes.Node:
        node = super().generic_visit(node, *arguments, **named)
        if isinstance(node, nodes.Compare) and len(node.ops) == 1:
            name = {"lteq": "le", "gteq": "ge", "notin": "in"}.get(node.ops[0].op, node.ops[0].op)
            test = nodes.Test(node.expr, name, [node.ops[0].expr], [], None, None, lineno=node.lineno)
            return nodes.Not(test, lineno=node.lineno) if node.ops[0].op == "notin" else test
        if isinstance(node, nodes.Compare):
            node.expr = _taken_apart(node.expr)
            for operand in node.ops:
                operand.expr = _taken_apart(operand.expr)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            node.node = _taken_apart(node.node)
        elif isinstance(node, nodes.For):
            node.iter = _taken_apart(node.iter)
        elif isinstance(node, nodes.Mod):
            return nodes.Filter(node.left, "modulo", [node.right], [], None, None, lineno=node.lineno)
        return node


def _taken_apart(node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, "taken_apart", [], [], None, None, lineno=node.lineno)


def _has_hole(value: Any) -> bool:
    return isinstance(value, str) and HOLE.search(value) is not None


def _may_hold_hole(value: Any) -> bool:
    return isinstance(value, Iterator) or _ESCAPED_HOLE in repr(value)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
