"""What all of LLaMA-Factory's parts work from: its options, and the template that they choose."""

from functools import cached_property

from vllint.measure.trainer.setup import Setup
from vllint.media.kinds import MARKERS
from vllint.media.kinds.base import Kind
from vllint.trainers.llamafactory.options import LlamaFactoryOptions
from vllint.trainers.llamafactory.templates import (
    COMPARED,
    PLUGINS,
    QWEN_VL,
    Plugin,
    Template,
    registry,
    template_for,
    usual_template,
)


class LlamaFactorySetup(Setup):
    """The template that vllint follows for LLaMA-Factory."""

    options: LlamaFactoryOptions

    @cached_property
    def changed_markers(self) -> dict[Kind, str]:
        """The markers that the environment changes. A cache's rows have no markers any more."""
        return {} if self.options.tokenized_path else dict(self.options.markers)

    @cached_property
    def row_markers(self) -> dict[Kind, str]:
        """The marker that rows must use for each kind."""
        return {kind: self.changed_markers.get(kind) or usual for kind, usual in MARKERS.items()}

    @cached_property
    def is_compared(self) -> bool:
        names = COMPARED.get(self.family.name, ())
        if self.options.stage == "pt":
            return bool(names)
        return (self.template_name if self.options.template is None else self.options.template) in names

    @cached_property
    def template_name(self) -> str | None:
        """The name of the template that vllint follows: the config's, unless that is not for this model."""
        name = self.options.template or ""
        fits = name in COMPARED.get(self.family.name, ()) or self.family.name in self.plugin_of(name).families
        return name if fits else usual_template(self.model)

    @cached_property
    def template(self) -> Template | None:
        return template_for(self.template_name, self.model) if self.template_name else None

    @cached_property
    def plugin(self) -> Plugin:
        return self.plugin_of(self.template_name)

    @staticmethod
    def plugin_of(name: str | None) -> Plugin:
        return PLUGINS[registry()["formats"][name]["plugin"]] if name in registry()["formats"] else Plugin(())

    @property
    def is_other_generation(self) -> bool:
        """Whether the config's template is for another generation of Qwen-VL than the model."""
        name = self.options.template
        return self.is_compared and name in QWEN_VL and self.family.name not in self.plugin_of(name).families
