"""Print what LLaMA-Factory registers, as trainers/llamafactory/registry.json holds it. Run it in that venv."""

import dataclasses

from llamafactory.data.mm_plugin import PLUGINS
from llamafactory.data.template import TEMPLATES
from llamafactory.hparams.parser import _TRAIN_ARGS
from printing import print_registry

# The plugins that vllint models.
MODELLED = "gemma3 gemma3n gemma4 glm4v intern_vl llava llava_next minicpm_v_4_6 pixtral qwen2_vl qwen3_vl"
MODELLED += " qwen2_audio qwen2_omni"
NAMES = {PLUGINS[name]: name for name in MODELLED.split()}


def format_of(template) -> dict:
    """Describe a template. A slot that names one of the tokenizer's tokens is written as {{bos_token}}."""
    slots = {
        part: [
            slot if isinstance(slot, str) else f"{{{{{min(slot)}}}}}"
            for slot in getattr(template, f"format_{part}").slots
        ]
        for part in ("prefix", "system", "user", "assistant", "observation")
    }
    return slots | {
        "plugin": NAMES[type(template.mm_plugin)],
        "kind": type(template).__name__,
        "default_system": template.default_system,
        "thought": template.thought_words,
        "efficient_eos": template.efficient_eos,
        "eos": template.stop_words[0] if template.replace_eos else None,
        "tool_format": template.format_tools.tool_format,
    }


templates = {
    name: {kind: pad for kind in ("image", "video", "audio") if (pad := getattr(template.mm_plugin, f"{kind}_token"))}
    for name, template in sorted(TEMPLATES.items())
}
formats = {name: format_of(kind) for name, kind in sorted(TEMPLATES.items()) if type(kind.mm_plugin) in NAMES}
options = sorted({field.name for group in _TRAIN_ARGS for field in dataclasses.fields(group) if field.init})
registry = {"templates": templates, "formats": formats, "options": options}
print_registry(registry)
