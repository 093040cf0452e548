"""A model's chat template, rendered in Jinja's sandbox with the helpers that transformers offers."""

import json
import re
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from vllint.errors import VllintError
from vllint.families.base import Json
from vllint.wording import first_line

if TYPE_CHECKING:
    import jinja2

# `generation` blocks only mark the trained text; they render as their content.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


class TemplateRefusedError(Exception):
    """The template raised on this conversation."""


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self.source = source
        self._named_tokens = named_tokens

    def render(self, messages: list[Json], tools: list[Any] | None = None, *, prompt: bool = False) -> str:
        template = self._compiled
        try:
            return template.render(
                self._named_tokens, messages=messages, tools=tools, documents=None, add_generation_prompt=prompt
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefusedError(first_line(error)) from error

    @cached_property
    def _compiled(self) -> "jinja2.Template":
        from jinja2 import TemplateSyntaxError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_raise, strftime_now=lambda form: datetime.now().strftime(form))
        source = _GENERATION.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", self.source)
        try:
            return sandbox.from_string(source)
        except TemplateSyntaxError as error:
            raise VllintError(f"the model's chat template is not valid Jinja: {first_line(error)}") from error


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
