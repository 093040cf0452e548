"""Print Axolotl's options and templates, as trainers/axolotl/registry.json holds them. Run it in that venv."""

import os
import re

from printing import print_registry

os.environ["AXOLOTL_DO_NOT_TRACK"] = "1"


def names(schema) -> list[str]:
    return sorted({name for key, field in schema.model_fields.items() for name in (key, field.alias) if name})


def tags(template: str) -> str | None:
    """Return the tags that a template writes for a question with an image, or None if it raises."""
    from transformers.utils.chat_template_utils import render_jinja_template

    turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Hi"}]}]
    try:
        text = render_jinja_template([turns], chat_template=template, bos_token="", eos_token="")[0][0]
    except Exception:
        return None
    return " ".join(sorted(set(re.findall(r"<[^<>\s]+>|\[[A-Z_]+\]", text))))


def main() -> None:
    from axolotl.utils.chat_templates import get_chat_template
    from axolotl.utils.schemas.config import AxolotlInputConfig
    from axolotl.utils.schemas.datasets import SFTDataset
    from axolotl.utils.schemas.enums import ChatTemplate

    built_in = sorted({template.value for template in ChatTemplate} - {"jinja", "tokenizer_default"})
    templates = {name: tags(get_chat_template(name)) for name in built_in}
    registry = {"options": names(AxolotlInputConfig), "entry": names(SFTDataset), "templates": templates}
    print_registry(registry)


main()
