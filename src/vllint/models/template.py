"""A model's chat template, rendered in Jinja's sandbox."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from vllint.dialects.sample import Text, Turn, Unread
from vllint.errors import VllintError
from vllint.families.base import Json
from vllint.wording import first_line

if TYPE_CHECKING:
    from jinja2 import Template

    from vllint.models.sandbox import Sandbox, Watcher


class TemplateRefusedError(Exception):
    """The template raised on this conversation."""


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self.source = source
        self._named_tokens = named_tokens

    def render(self, turns: list[Turn], tools: list[Any] | None = None, prompt: bool = False) -> str:
        """Where texts are Unread, it gives an outline; or raises TypeError, if the template reads more than theirs."""
        texts: list[Any] = [part.text for turn in turns for part in turn.parts if isinstance(part, Text)]
        absent = next((text.absent for text in texts if type(text) is Unread), None)
        if absent is None:
            return self._run(self._plain, messages_of(turns), tools, prompt)
        watcher, template = self._watched
        return watcher.vouched(lambda: self._run(template, messages_of(turns), tools, prompt), absent)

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
                {"type": "text", "text": part.outline} if isinstance(part, Text) else {"type": part.kind}
                for part in turn.parts
            ],
            **(turn.extras or {}),
        }
        for turn in turns
    ]
