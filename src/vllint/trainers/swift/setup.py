"""What all of ms-swift's parts work from: its options, and the template that they choose."""

from functools import cached_property

from vllint.measure.trainer.setup import Setup
from vllint.trainers.swift.options import SwiftOptions
from vllint.trainers.swift.templates import (
    Template,
    candidates,
    serves,
    template_for,
    usual_template,
)


class SwiftSetup(Setup):
    """The template that vllint follows for ms-swift."""

    options: SwiftOptions

    @cached_property
    def _candidates(self) -> tuple[list[str], list[str]]:
        return candidates(self.model, self.options.model_type, self.options.template)

    @cached_property
    def _chosen(self) -> str | None:
        """The name of the template that the real one would take."""
        names, usual = self._candidates[1], usual_template(self.model)
        return names[0] if len(names) == 1 else usual

    @cached_property
    def _template(self) -> Template | None:
        """The one that is followed."""
        name = self._chosen if serves(self._chosen, self.model) else usual_template(self.model)
        return template_for(name, self.model) if name else None

    @property
    def _fetches(self) -> bool:
        return self._template is not None and self._template.kind.loader == "qwen-vl-utils"
