"""Print what LLaMA-Factory registers, as trainers/llamafactory/registry.json holds it. Run it in that venv."""

import dataclasses
import json

from llamafactory.data.template import TEMPLATES
from llamafactory.hparams.parser import _TRAIN_ARGS

templates = {
    name: {kind: pad for kind in ("image", "video", "audio") if (pad := getattr(template.mm_plugin, f"{kind}_token"))}
    for name, template in sorted(TEMPLATES.items())
}
options = sorted({field.name for group in _TRAIN_ARGS for field in dataclasses.fields(group) if field.init})
print(f'{{\n"templates": {json.dumps(templates)},\n"options": {json.dumps(options)}\n}}')
