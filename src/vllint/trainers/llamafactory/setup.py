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
    def _changed_markers(self) -> dict[Kind, str]:
        """The rows of a cache are past their markers."""
        return {} if self.options.tokenized_path else dict(self.options.markers)

    @cached_property
    def _row_markers(self) -> dict[Kind, str]:
        return {kind: self._changed_markers.get(kind) or usual for kind, usual in MARKERS.items()}

    @cached_property
    def is_compared(self) -> bool:
        names = COMPARED.get(self.family.name, ())
        if self.options.stage == "pt":
            return bool(names)
        return (self._name if self.options.template is None else self.options.template) in names

    @cached_property
    def _name(self) -> str | None:
        """Of the template that is followed: the config's, unless that is not for this model."""
        name = self.options.template or ""
        fits = name in COMPARED.get(self.family.name, ()) or self.family.name in self._plugin_of(name).families
        return name if fits else usual_template(self.model)

    @cached_property
    def _template(self) -> Template | None:
        return template_for(self._name, self.model) if self._name else None

    @cached_property
    def _plugin(self) -> Plugin:
        return self._plugin_of(self._name)

    @staticmethod
    def _plugin_of(name: str | None) -> Plugin:
        return PLUGINS[registry()["formats"][name]["plugin"]] if name in registry()["formats"] else Plugin(())

    @property
    def _is_other_generation(self) -> bool:
        name = self.options.template
        return self.is_compared and name in QWEN_VL and self.family.name not in self._plugin_of(name).families
