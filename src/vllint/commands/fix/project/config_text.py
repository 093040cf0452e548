"""New values in a config's own text, so that its comments, order and spelling stay as they are."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from vllint.core.errors import VllintError
from vllint.data.containers import json_text

KeyPath = tuple[Any, ...]
Changes = dict[KeyPath, Any]

_BOM = "\ufeff"
_ROUNDS = 4
_PLAIN = re.compile(r"(?!\.?\d)[\w./][\w./#:@+=-]*")  # OmegaConf takes 1e3 for a number
_ANCHOR = re.compile(r"(!\S*\s+)?&\S+\s+")
_ABSENT = object()


class _Node(NamedTuple):
    """Where a YAML value stands in the text."""

    start: int
    stop: int
    keys: dict[Any, Any]  # of a mapping, with where each stands
    is_flow: bool = True
    is_open: bool = False  # a list or mapping that is written out here, and no alias


def edited(path: str, changes: Changes) -> bytes:
    """The config's text with these changes."""
    with open(path, encoding="utf-8", newline="") as file:
        whole = file.read()
    text = whole.removeprefix(_BOM)
    new = None
    with suppress(yaml.YAMLError):  # a replaced list held an anchor
        new = _edited_json(text, changes) if path.endswith(".json") else _edited_yaml(text, changes)
    if new is None:
        raise VllintError(f"can't change {path} and keep the rest of it; write out its aliases")
    return (whole.removesuffix(text) + new).encode(errors="backslashreplace")


def with_changes(values: Any, changes: Changes) -> Any:
    """A copy of the values with these changes. What an alias shares with a changed part stays as it was."""
    for at, value in changes.items():
        values = _with_value(values, at, value)
    return values


def _with_value(values: Any, at: KeyPath, value: Any) -> Any:
    if not at:
        return value
    copy = (values or {}).copy()
    copy[at[0]] = _with_value(copy[at[0]] if isinstance(copy, list) else copy.get(at[0]), at[1:], value)
    return copy


def _edited_json(text: str, changes: Changes) -> str:
    new = with_changes(old := json.loads(text), changes)
    text = json_text.patch(text.encode(), old, {key: new[key] for key in old}).decode()
    before, _, members = text.partition("{")
    space = members[: len(members) - len(members.lstrip())]
    added = (f"{json.dumps({key: new[key]})[1:-1]},{'' if space else ' '}" for key in new if key not in old)
    return before + "{" + "".join(space + member for member in added) + members


def _edited_yaml(text: str, changes: Changes) -> str | None:
    """Edit in rounds until the text parses as wanted, since an edit under an anchor also changes its aliases."""
    wanted = with_changes(yaml.safe_load(text), changes)
    for _ in range(_ROUNDS):
        differing = list(_differences(yaml.safe_load(text), wanted, (), set()))
        if not differing:
            return text
        nodes = _nodes(text)
        for start, stop, new in sorted({_edit(text, nodes, at, wanted) for at in differing}, reverse=True):
            text = text[:start] + new + text[stop:]
    return None


def _differences(have: Any, wanted: Any, at: KeyPath, seen: set[tuple[int, int]]) -> Iterator[KeyPath]:
    are_mappings = isinstance(have, dict) and isinstance(wanted, dict) and have.keys() <= wanted.keys()
    if not are_mappings and not (isinstance(have, list) and isinstance(wanted, list) and len(have) == len(wanted)):
        if have != wanted and not (have != have and wanted != wanted):  # NaN
            yield at
    elif (pair := (id(have), id(wanted))) not in seen:  # aliases can make a small file's value vast
        seen.add(pair)
        for key in wanted if are_mappings else range(len(wanted)):
            old = have.get(key, _ABSENT) if are_mappings else have[key]
            yield from _differences(old, wanted[key], (*at, key), seen)


def _nodes(text: str) -> dict[KeyPath, _Node]:
    events: Any = yaml.parse(text)
    nodes: dict[KeyPath, _Node] = {}

    def end(event: Any) -> int:
        return int(event.end_mark.index)

    def take(event: Any, at: KeyPath | None) -> int:
        """Record a node, and return where it stops."""
        node = _Node(event.start_mark.index, end(event), {})
        if isinstance(event, yaml.CollectionStartEvent):
            is_mapping, index = isinstance(event, yaml.MappingStartEvent), 0
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                key: Any = index
                if is_mapping:
                    node.keys[key := getattr(inner, "value", None)] = inner.start_mark
                    take(inner, None)
                    inner = next(events)
                stop, index = take(inner, None if at is None else (*at, key)), index + 1
            stop = end(inner) if event.flow_style else stop
            node = node._replace(stop=stop, is_flow=bool(event.flow_style), is_open=True)
        if at is not None:
            nodes[at] = node
        return node.stop

    take(next(event for event in events if isinstance(event, yaml.NodeEvent)), ())
    return nodes


def _edit(text: str, nodes: dict[KeyPath, _Node], at: KeyPath, wanted: Any) -> tuple[int, int, str]:
    """Replace the deepest node on the way that is written out, or add a key to it."""
    depth = next(depth for depth in range(len(at), -1, -1) if at[:depth] in nodes)
    node = nodes[at[:depth]]
    for key in at[:depth]:
        wanted = wanted[key]
    if depth < len(at) and node.keys:
        beside = next((mark for key, mark in node.keys.items() if str(key).startswith("data")), None)
        mark, key = beside or next(iter(node.keys.values())), at[depth]
        between = ", " if node.is_flow else _line_end(text) + " " * mark.column
        return mark.index, mark.index, f"{_written(key)}: {_written(wanted[key])}{between}"
    old = text[node.start : node.stop].rstrip()
    start = node.start + (anchor.end() if (anchor := _ANCHOR.match(old)) else 0)
    # After a bare `key:`, or where a list starts in its key's own column.
    space = "" if old else " "
    if node.is_open and not node.is_flow:
        space += "  "
    return start, node.start + len(old), space + _written(wanted)


def _written(value: Any) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
        return value
    flow: str = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=2**30)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else flow.strip()[1:-1]


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
