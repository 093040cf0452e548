"""What all of ms-swift's parts work from: its options, and the template that they choose."""

from functools import cached_property

from vllint.measure.trainer.setup import Setup
from vllint.trainers.swift.options import SwiftOptions
from vllint.trainers.swift.templates import Template, candidates, serves, template_for, usual_template


class SwiftSetup(Setup):
    """The template that vllint follows for ms-swift."""

    options: SwiftOptions

    @cached_property
    def name_candidates(self) -> tuple[list[str], list[str]]:
        """The model types and the templates that ms-swift could take the model for."""
        return candidates(self.model, self.options.model_type, self.options.template)

    @cached_property
    def template_name(self) -> str | None:
        """The name of the template that ms-swift would take."""
        names, usual = self.name_candidates[1], usual_template(self.model)
        return names[0] if len(names) == 1 else usual

    @cached_property
    def template(self) -> Template | None:
        """The template that vllint follows: the model's usual one, if ms-swift's choice is not modelled."""
        name = self.template_name if serves(self.template_name, self.model) else usual_template(self.model)
        return template_for(name, self.model) if name else None

    @property
    def uses_qwen_vl_utils(self) -> bool:
        return self.template is not None and self.template.kind.loader == "qwen-vl-utils"
