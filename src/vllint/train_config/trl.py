"""A YAML for TRL's command line."""

import os

from vllint.train_config.base import ConfiguredDataset, Section, TrainConfig, located, take_model

_UNLIMITED = 10**12
_UNMODELLED = {
    "packing": "joins rows, and TRL refuses it for data with images",
    "padding_free": "joins rows, and TRL refuses it for data with images",
    "chat_template_path": "replaces the model's chat template",
    "eos_token": "changes the token that ends a sequence",
    "max_prompt_length": "limits the prompt apart from the answer",
}


def recognises(section: Section) -> bool:
    return section.has("model_name_or_path", "dataset_name", "datasets")


def read(section: Section, config: TrainConfig) -> None:
    take_model(config, section, "model_name_or_path")
    config.take("max_length", section, "max_length", int)
    if section.has("max_length") and "max_length" not in config.values:  # null turns truncation off
        config.values["max_length"] = (_UNLIMITED, f"{section.origin('max_length')} is null")
    config.take_option(section, "assistant_only_loss", bool)
    config.take_option(section, "completion_only_loss", bool)
    config.note(section, _UNMODELLED)
    if section.get("truncation_mode", str) not in (None, "keep_start"):
        config.note(section, {"truncation_mode": "keeps a row's end, and TRL refuses it for data with images"})
    mixture = section.values.get("datasets") or []
    if not isinstance(mixture, list) or not all(isinstance(entry, dict) for entry in mixture):
        raise section.error("datasets", "a list of mappings", mixture)
    # A mixture replaces dataset_name.
    for name in [] if mixture else section.names("dataset_name"):
        _add(config, name, section)
    for index, values in enumerate(mixture):
        entry = Section(values, section.source, f"datasets[{index}].")
        if isinstance(values.get("data_files"), dict):
            splits = entry.section("data_files")
            files = [file for split in splits.values for file in splits.names(split)]
        else:
            files = entry.names("data_files")
        folder = located(entry.get("path", str) or ".", section.source)
        for file in files:
            config.add_file(file, located(os.path.join(folder, file) if os.path.isdir(folder) else file, entry.source))
        for name in [] if files else entry.names("data_dir") or entry.names("path"):
            _add(config, name, section)


def _add(config: TrainConfig, name: str, section: Section) -> None:
    if os.path.exists(path := located(name, section.source)):
        config.add_file(name, path)
    else:
        config.datasets.append(ConfiguredDataset(name, None, "it is not a local file or folder"))
