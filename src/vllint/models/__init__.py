"""From `--model` to a Model: a preset, a folder, or a Hub id."""

import re
from pathlib import Path

from vllint.errors import VllintError
from vllint.families import FAMILIES, Entry
from vllint.families.base import ModelConfigs
from vllint.models import folder, hub
from vllint.models.model import Model
from vllint.models.presets import PRESETS
from vllint.models.template import ChatTemplate
from vllint.models.tokenizer import Tokenizer
from vllint.settings import Settings
from vllint.wording import first_line, suggestion

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def load_model(name: str, settings: Settings) -> Model:
    """A preset's name means the preset; write ./qwen3-vl for a folder of that name."""
    model = _from_preset(name) if name in PRESETS else _from_folder(name, _locate(name))
    model.family = model.family.with_settings(settings)
    return model


def _from_preset(name: str) -> Model:
    configs, token_ids, timestamp_pieces, padding_id = PRESETS[name]
    entry = _family_of(name, configs, None)
    family = entry.build(configs)
    return Model(name, family, entry.processor_class, configs, token_ids, timestamp_pieces, padding_id)


def _locate(name: str) -> Path:
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if name and path.is_dir():
        return path
    if name and path.exists():
        raise VllintError(f"model {name} is a file; give the folder that holds the processor's files")
    # A mistyped path such as checkpoints/step-10 must not turn into a request to the Hub.
    if _HUB_ID.fullmatch(name) and not path.parent.is_dir():
        return hub.download(name)
    raise VllintError(
        f"unknown model {name!r}{suggestion(name, PRESETS)}: no such folder; "
        f"give a folder, a Hub id or a preset ({', '.join(sorted(PRESETS))})"
    )


def _from_folder(name: str, path: Path) -> Model:
    try:
        configs = folder.read_configs(path)
        if not configs.image:
            raise VllintError(
                f"model {name} has no image processor (preprocessor_config.json or processor_config.json); "
                "give a vision-language model, saved with its processor"
            )
        entry = _family_of(name, configs, folder.read_processor_class(path))
        if not Tokenizer.exists_in(path):
            raise VllintError(f"model {name} has no tokenizer (tokenizer.json, or vocab.json and merges.txt)")
        family, tokenizer = entry.build(configs), Tokenizer(path)
        source = folder.read_chat_template(path)
        family.disagreements(configs, tokenizer.token_ids)  # fail here, in one line, on a malformed config
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise VllintError(f"model {name} has a malformed config: {first_line(error)}") from error
    padding_id = tokenizer.token_ids.get(tokenizer.named_tokens.get("pad_token", "<|endoftext|>"))
    template = ChatTemplate(source, tokenizer.named_tokens) if source else None
    return Model(
        name, family, entry.processor_class, configs, tokenizer.token_ids, tokenizer.timestamp_pieces,
        padding_id, path, tokenizer, template,
    )  # fmt: skip


def _family_of(name: str, configs: ModelConfigs, processor_class: str | None) -> Entry:
    model_type = configs.model.get("model_type")
    found = [entry for entry in FAMILIES if entry.model_type == model_type]
    found += [entry for entry in FAMILIES if entry.processor_class == processor_class]
    if not found:
        known = ", ".join(entry.model_type for entry in FAMILIES)
        raise VllintError(f"model {name} is of type {model_type or processor_class}; vllint knows {known}")
    return found[0]
