"""Print what ms-swift registers, as src/vllint/trainers/swift/registry.json holds it. Run it in ms-swift's venv."""

import ast
import dataclasses
import inspect
import json
import re
from datetime import date
from pathlib import Path

import qwen_vl_utils
import swift
from swift.arguments import BaseArguments, RLHFArguments, SftArguments
from swift.dataset import DATASET_MAPPING
from swift.dataset.dataset_syntax import DatasetSyntax
from swift.loss_scale import loss_scale_map
from swift.model import MODEL_MAPPING
from swift.model.models.qwen import patch_qwen_vl_utils
from swift.rewards import orms
from swift.template import TEMPLATE_MAPPING
from swift.template.constant import LLMTemplateType
from swift.utils.utils import _patch_get_type_hints
from transformers.hf_argparser import HfArgumentParser, string_to_bool

PACKAGE = Path(swift.__file__).parent
# What lies between the command line and the batch.
DATA_CODE = (
    "dataset",
    "template",
    "agent_template",
    "loss_scale",
    "pipelines/train",
    "utils/utils.py",
    "model/models/qwen.py",
)
# The classes of trainers/swift/templates.py.
MODELLED = (
    "Qwen2VL", "Qwen2_5VL", "Qwen3VL", "Qwen3_5", "Gemma3Vision", "Gemma3n", "Gemma4", "GLM4V", "GLM4_5V", "Internvlhf",
    "LlavaHf", "Llava1_6Hf", "LlavaOneVisionHf", "MiniCPMV4_6", "Mistral2503", "Pixtral",
)  # fmt: skip
READS_VARIABLE = re.compile(r"""(?:get_env_args\(|getenv\(|environ\.get\()\s*['"](\w+)['"]""")


def parsed(arguments: type) -> dict[str, str]:
    """Each option's type or its choices, with a + if it takes a list and a ? if it may stand alone."""
    with _patch_get_type_hints():
        actions = [action for action in HfArgumentParser([arguments])._actions if action.nargs != 0]
    names = {int: "int", float: "float", string_to_bool: "bool"}
    return {
        action.dest: "|".join(map(str, action.choices or [names.get(action.type, "str")])) + (action.nargs or "")
        for action in actions
    }


def of_megatron() -> dict[str, str]:
    """From the source, since importing it needs a GPU. Only whether each is a switch or a list."""
    files = (PACKAGE / f"megatron/arguments/{name}_args.py" for name in ("megatron", "megatron_base", "sft", "rlhf"))
    classes = (node for file in files for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef))
    hints = {
        one.target.id: ast.unparse(one.annotation)
        for node in classes
        for one in node.body
        if isinstance(one, ast.AnnAssign) and one.target.id[0] != "_"
    }
    return {name: "str+" if "List" in hint else "bool?" if "bool" in hint else "str" for name, hint in hints.items()}


def variables() -> set[str]:
    places = [*(PACKAGE / name for name in DATA_CODE), Path(qwen_vl_utils.__file__).parent]
    text = "".join(
        file.read_text() for place in places for file in (place.rglob("*.py") if place.is_dir() else [place])
    )
    patched = re.findall(r"^ +'(\w+)',", inspect.getsource(patch_qwen_vl_utils), re.MULTILINE)
    return {name.upper() for name in READS_VARIABLE.findall(text) + patched}


def format_of(meta) -> dict:
    """A part that names one of the tokenizer's tokens is written as {{eos_token}}, and today as some other day."""

    def joined(parts: list | None) -> str:
        return "".join(one if isinstance(one, str) else f"{{{{{one[0].removesuffix('_id')}}}}}" for one in parts or ())

    texts = {name: joined(getattr(meta, name)) for name in ("prefix", "system_prefix", "prompt", "chat_sep", "suffix")}
    names = "auto_add_bos agent_template is_thinking non_thinking_prefix history_thinking_prefix stop_words"
    system = (meta.default_system or "").replace(str(date.today()), "2025-01-01")
    others = {"kind": meta.template_cls.__name__, "default_system": system}
    return texts | others | {name: getattr(meta, name) for name in names.split()}


def models(formats: dict) -> dict:
    """The model types that such a template's architectures could be taken for, and each listed model's template."""
    known = {
        name
        for meta in MODEL_MAPPING.values()
        if formats.keys() & meta.candidate_templates
        for name in meta.architectures
    }
    return {
        model_type: {
            "architectures": meta.architectures,
            "templates": [meta.template] if meta.template else meta.candidate_templates,
            "names": {
                name.rpartition("/")[2].lower(): group.template or meta.template
                for group in meta.model_groups
                for model in group.models
                for name in filter(None, (model.ms_model_id, model.hf_model_id))
            },
        }
        for model_type, meta in MODEL_MAPPING.items()
        if known.intersection(meta.architectures)
    }


def main() -> None:
    formats = {
        name: format_of(meta) for name, meta in TEMPLATE_MAPPING.items() if meta.template_cls.__name__[:-8] in MODELLED
    }
    sft, rlhf = parsed(SftArguments), parsed(RLHFArguments)
    base = {field.name for field in dataclasses.fields(BaseArguments)}
    ids = (name for meta in DATASET_MAPPING.values() for name in (meta.ms_dataset_id, meta.hf_dataset_id) if name)
    text_templates = set(vars(LLMTemplateType)) & set(TEMPLATE_MAPPING)
    registry = {
        "base": {name: kind for name, kind in sft.items() if name in base},
        "sft": {name: kind for name, kind in sft.items() if name not in base},
        "rlhf": {name: kind for name, kind in rlhf.items() if sft.get(name) != kind},
        "megatron": of_megatron(),
        "text_templates": sorted(text_templates),
        "other_templates": sorted(set(TEMPLATE_MAPPING) - text_templates),
        "formats": formats,
        "models": models(formats),
        "loss_scales": sorted(loss_scale_map),
        "rewards": sorted(orms),
        "datasets": sorted(set(map(DatasetSyntax.get_dataset_name, ids))),
        "variables": sorted(variables()),
    }
    print("{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in registry.items()) + "\n}")


main()
