"""A model's chat template. Jinja runs once for each structure of conversation, with holes where the texts go.

A template may look into a text: Qwen3.5's trims it, and splits it at </think>. So that one render is watched. What the
template searches for, and white space that it may strip, stay outside the holes as part of the structure. If it reads
a text in any other way, Jinja runs on the row itself.
"""

import re
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from vllint.dialects.sample import Text, Turn
from vllint.errors import VllintError
from vllint.families.base import Json
from vllint.wording import first_line

if TYPE_CHECKING:
    from jinja2 import Template

    from vllint.models.sandbox import Sandbox, Watcher

HOLE = "\ue000"  # a text's stand-in is this, and then its number as another character in private use
_FIRST_NUMBER, _MOST_PARTS = 0xF0000, 1024
ESCAPED_HOLE = "\\ue000"
_MOST_STRUCTURES = 4096


class TemplateRefusedError(Exception):
    """The template raised on this conversation."""


class _Outline(NamedTuple):
    parts: list[str]  # the template's own text, with a free place between each two
    holes: list[int]  # which text goes into each place


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self.source = source
        self._named_tokens = named_tokens
        # An empty outline stands for a structure that was seen once, and None for one that can't have any.
        self._outlines: dict[tuple[Any, ...], _Outline | None] = {}
        self._searches: set[str] = set()
        self._strips = False

    def render(self, turns: list[Turn], tools: list[Any] | None = None, prompt: bool = False) -> str:
        texts: list[str] = []
        structure = self._structure(turns, texts)
        if structure is not None and len(texts) + len(structure) < _MOST_PARTS:
            key = (prompt, tools and repr(tools), *structure)
            outline = self._outlines.get(key)
            if outline is None or not outline.parts:
                outline = self._learn(key, turns, tools, prompt)
            if outline is not None:
                parts = outline.parts.copy()
                parts[1::2] = [texts[hole] for hole in outline.holes]
                return "".join(parts)
        return self._run(self._plain, messages_of(turns), tools, prompt)

    def _structure(self, turns: list[Turn], texts: list[str]) -> list[Any] | None:
        """Roles, kinds and hollowed texts. What was taken out is added to `texts`."""
        structure: list[Any] = []
        for turn in turns:
            if turn.extras:
                return None
            structure.append((turn.role,))
            for part in turn.parts:
                if not isinstance(part, Text):
                    structure.append((part.kind, None))
                elif (hollow := self._hollowed(part.text, texts)) is None:
                    return None
                else:
                    structure.append(hollow)
        return structure

    def _hollowed(self, text: str, texts: list[str]) -> str | None:
        if not self._strips:
            texts += [text] if text else ()
            return HOLE if text else ""
        for search in self._searches:
            if search[0] in text:
                before, found, after = text.partition(search)
                if found and text.count(search) <= 8:
                    sides = self._hollowed(before, texts), self._hollowed(after, texts)
                    return None if sides[0] is None or sides[1] is None else sides[0] + found + sides[1]
                # It could be found across the end of a hole.
                if found or text.rstrip().endswith(tuple(search[:size] for size in range(1, len(search)))):
                    return None
        if not (core := text.strip()):
            return text
        texts.append(core)
        if len(core) == len(text):
            return HOLE
        start = len(text) - len(text.lstrip())
        return text[:start] + HOLE + text[start + len(core) :]

    def _learn(self, key: tuple[Any, ...], turns: list[Turn], tools: list[Any] | None, prompt: bool) -> _Outline | None:
        """A watched render costs several plain ones, so it waits for the second row of a structure."""
        if key not in self._outlines:
            if len(self._outlines) == _MOST_STRUCTURES:
                self._outlines.clear()
            self._outlines[key] = _Outline([], [])
            return None
        if self._outlines[key] is None:
            return None
        self._outlines[key] = None
        hollows, messages, numbers = (
            (part for part in key[2:] if isinstance(part, str)),
            messages_of(turns),
            count(_FIRST_NUMBER),
        )
        for part in (part for message in messages for part in message["content"] if "text" in part):
            part["text"] = re.sub(HOLE, lambda _: HOLE + chr(next(numbers)), next(hollows))
        watcher, template = self._watched
        watcher.reads_otherwise = ESCAPED_HOLE in ascii((tools, [turn.role for turn in turns])) or HOLE in self.source
        try:
            text = self._run(template, messages, tools, prompt)
        except TemplateRefusedError:
            return None
        if watcher.searches - self._searches or watcher.strips > self._strips:  # texts were hollowed too far
            self._searches, self._strips = set(watcher.searches), True
            self._outlines.clear()
        elif not watcher.reads_otherwise and ESCAPED_HOLE not in text:
            parts = re.split(f"{HOLE}(.)", text)
            self._outlines[key] = _Outline(parts, [ord(number) - _FIRST_NUMBER for number in parts[1::2]])
        return self._outlines.get(key)

    def _run(self, template: "Template", messages: list[Json], tools: list[Any] | None, prompt: bool) -> str:
        try:
            return template.render(
                self._named_tokens, messages=messages, tools=tools, documents=None, add_generation_prompt=prompt
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefusedError(first_line(error)) from error

    @cached_property
    def _plain(self) -> "Template":
        from vllint.models.sandbox import Sandbox

        return self._compiled(Sandbox())

    @cached_property
    def _watched(self) -> "tuple[Watcher, Template]":
        from vllint.models.sandbox import Watcher

        watcher = Watcher()
        return watcher, self._compiled(watcher)

    def _compiled(self, sandbox: "Sandbox") -> "Template":
        from jinja2 import TemplateSyntaxError

        try:
            return sandbox.template(self.source)
        except TemplateSyntaxError as error:
            raise VllintError(f"the model's chat template is not valid Jinja: {first_line(error)}") from error


def messages_of(turns: list[Turn]) -> list[Json]:
    """The conversation as a chat template gets it. Media parts hold only their type."""
    return [
        {
            "role": turn.role,
            "content": [
                {"type": "text", "text": part.text} if isinstance(part, Text) else {"type": part.kind}
                for part in turn.parts
            ],
            **(turn.extras or {}),
        }
        for turn in turns
    ]
