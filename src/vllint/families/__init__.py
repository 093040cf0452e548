"""A model's geometry and token layout. Each family is one module, and one line here."""

from pkgutil import resolve_name
from typing import NamedTuple

from vllint.families.base import Family, ModelConfigs


class Entry(NamedTuple):
    model_types: tuple[str, ...]
    processor_class: str
    builder: str  # module:name, imported only for such a model

    def build(self, configs: ModelConfigs) -> Family:
        family: Family = resolve_name(f"{__name__}.{self.builder}")(configs)
        family.configs = configs
        return family


FAMILIES = (
    Entry(("qwen2_vl",), "Qwen2VLProcessor", "qwen2:qwen2_vl"),
    Entry(("qwen2_5_vl",), "Qwen2_5_VLProcessor", "qwen2:qwen2_5_vl"),
    Entry(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), "Qwen3VLProcessor", "qwen3:qwen3_vl"),
    Entry(("qwen2_5_omni", "qwen2_5_omni_thinker"), "Qwen2_5OmniProcessor", "omni:qwen2_5_omni"),
    Entry(("qwen3_omni_moe", "qwen3_omni_moe_thinker"), "Qwen3OmniMoeProcessor", "omni:qwen3_omni"),
    Entry(("qwen2_audio",), "Qwen2AudioProcessor", "qwen2_audio:Qwen2Audio"),
    Entry(("glm4v", "glm4v_moe"), "Glm4vProcessor", "glm4v:glm4v"),
    Entry(("glm46v",), "Glm46VProcessor", "glm4v:glm46v"),
    Entry(("llava",), "LlavaProcessor", "llava:Llava"),
    Entry(("llava_next",), "LlavaNextProcessor", "llava_next:LlavaNext"),
    Entry(("llava_onevision",), "LlavaOnevisionProcessor", "onevision:OneVision"),
    Entry(("internvl",), "InternVLProcessor", "internvl:InternVl"),
    Entry(("gemma3",), "Gemma3Processor", "gemma3:Gemma3"),
    Entry(("gemma3n",), "Gemma3nProcessor", "gemma3:Gemma3n"),
    Entry(("gemma4",), "Gemma4Processor", "gemma4:Gemma4"),
    Entry(("minicpmv4_6",), "MiniCPMV4_6Processor", "minicpm:MiniCpm"),
    Entry(("idefics3",), "Idefics3Processor", "idefics3:Idefics3"),
    Entry(("smolvlm",), "SmolVLMProcessor", "idefics3:SmolVlm"),
    Entry(("pixtral", "mistral3"), "PixtralProcessor", "pixtral:Pixtral"),
)


def find_family(model_type: object, processor_class: str | None) -> Entry | None:
    """The processor decides, as in transformers: Pixtral's first checkpoints are of type llava."""
    by_type = next((entry for entry in FAMILIES if model_type in entry.model_types), None)
    # Qwen checkpoints name each other's processors, and differ in what only the type tells.
    if processor_class is None or (by_type and by_type.processor_class.startswith("Qwen")):
        return by_type
    return next((entry for entry in FAMILIES if entry.processor_class == processor_class), None)
