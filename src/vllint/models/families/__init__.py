"""A model's geometry and token layout. Each family is one module, and one line here."""

from pkgutil import resolve_name
from typing import NamedTuple

from vllint.models.families.base import Family, ModelConfigs


class FamilySpec(NamedTuple):
    model_types: tuple[str, ...]
    processor_class: str
    builder: str  # module:name, imported only for such a model

    def build(self, configs: ModelConfigs) -> Family:
        family: Family = resolve_name(f"{__name__}.{self.builder}")(configs)
        family.configs = configs
        return family


FAMILIES = (
    FamilySpec(("qwen2_vl",), "Qwen2VLProcessor", "qwen2:qwen2_vl"),
    FamilySpec(("qwen2_5_vl",), "Qwen2_5_VLProcessor", "qwen2:qwen2_5_vl"),
    FamilySpec(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), "Qwen3VLProcessor", "qwen3:qwen3_vl"),
    FamilySpec(("qwen2_5_omni", "qwen2_5_omni_thinker"), "Qwen2_5OmniProcessor", "omni:qwen2_5_omni"),
    FamilySpec(("qwen3_omni_moe", "qwen3_omni_moe_thinker"), "Qwen3OmniMoeProcessor", "omni:qwen3_omni"),
    FamilySpec(("qwen2_audio",), "Qwen2AudioProcessor", "qwen2_audio:Qwen2Audio"),
    FamilySpec(("glm4v", "glm4v_moe"), "Glm4vProcessor", "glm4v:glm4v"),
    FamilySpec(("glm46v",), "Glm46VProcessor", "glm4v:glm46v"),
    FamilySpec(("llava",), "LlavaProcessor", "llava:Llava"),
    FamilySpec(("llava_next",), "LlavaNextProcessor", "llava_next:LlavaNext"),
    FamilySpec(("llava_onevision",), "LlavaOnevisionProcessor", "onevision:OneVision"),
    FamilySpec(("internvl",), "InternVLProcessor", "internvl:InternVl"),
    FamilySpec(("gemma3",), "Gemma3Processor", "gemma3:Gemma3"),
    FamilySpec(("gemma3n",), "Gemma3nProcessor", "gemma3:Gemma3n"),
    FamilySpec(("gemma4",), "Gemma4Processor", "gemma4:Gemma4"),
    FamilySpec(("minicpmv4_6",), "MiniCPMV4_6Processor", "minicpm:MiniCpm"),
    FamilySpec(("idefics3",), "Idefics3Processor", "idefics3:Idefics3"),
    FamilySpec(("smolvlm",), "SmolVLMProcessor", "idefics3:SmolVlm"),
    FamilySpec(("pixtral", "mistral3"), "PixtralProcessor", "pixtral:Pixtral"),
)


def find_family(model_type: object, processor_class: str | None) -> FamilySpec | None:
    """The processor decides, as in transformers: Pixtral's first checkpoints are of type llava."""
    by_type = next((entry for entry in FAMILIES if model_type in entry.model_types), None)
    # Qwen checkpoints name each other's processors, and differ in what only the type tells.
    if processor_class is None or (by_type and by_type.processor_class.startswith("Qwen")):
        return by_type
    return next((entry for entry in FAMILIES if entry.processor_class == processor_class), None)
