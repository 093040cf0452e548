"""EasyR1's `format_prompt`: a Jinja file that is given each question as `content`."""

from functools import cache, partial
from typing import Any

from vllint.core.messages import first_line
from vllint.models.template import TemplateRefusedError


class Wrapping:
    """A compiled `format_prompt`."""

    def __init__(self, source: str) -> None:
        self._compiled = cache(partial(_compiled, source.strip()))

    def render(self, content: str, absent: set[str] | None = None) -> str:
        """With `absent`, the content is an outline, and TypeError says that the file reads more than that."""
        try:
            sandbox, template = self._compiled(absent is not None)
            if absent is None:
                return str(template.render(content=content))
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefusedError(first_line(error)) from error
        return str(sandbox.vouched(lambda: template.render(content=content), absent))


def _compiled(source: str, watched: bool) -> tuple[Any, Any]:
    from vllint.models.sandbox import Sandbox, Watcher

    sandbox = Watcher() if watched else Sandbox()
    sandbox.trim_blocks = sandbox.lstrip_blocks = False  # Jinja's defaults, which transformers changes
    return sandbox, sandbox.template(source)
