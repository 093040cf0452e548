"""A LLaMA-Factory YAML, with the dataset_info.json that describes its datasets."""

import os
from typing import Any

from vllint.errors import VllintError
from vllint.trainers.config import ConfiguredDataset, Section, TrainConfig, located, read_section, take_model
from vllint.wording import suggestion

TEMPLATES = ("qwen2_vl", "qwen3_vl", "qwen3_vl_nothink")

SETTING_NAMES = {
    "max_length": "cutoff_len",
    "min_pixels": "image_min_pixels",
    "max_pixels": "image_max_pixels",
    "video_max_pixels": "video_max_pixels",
    "fps": "video_fps",
    "max_frames": "video_maxlen",
    "media_root": "media_dir",
}
_OPTIONS = {
    "video_min_pixels": int,
    "default_system": str,
    "mask_history": bool,
    "train_on_prompt": bool,
    "enable_thinking": bool,
    "preserve_thinking": bool,
}
_UNMODELLED = {
    "packing": "joins rows, and lowers cutoff_len by one",
    "neat_packing": "joins rows, and lowers cutoff_len by one",
    "tool_format": "changes the text of tools and tool calls",
    "add_tokens": "changes how text is split into tokens",
    "add_special_tokens": "changes how text is split into tokens",
    "new_special_tokens_config": "changes how text is split into tokens",
    "split_special_tokens": "splits the chat's control tokens",
}
_PLACEHOLDERS = ("IMAGE_PLACEHOLDER", "VIDEO_PLACEHOLDER")
_REMOTE_KEYS = ("hf_hub_url", "ms_hub_url", "om_hub_url", "script_url", "cloud_file_name")
# Its name for a column, and vllint's.
_SHARED_COLUMNS = {name: name for name in ("system", "tools", "images", "videos", "audios", "chosen", "rejected")}
_ALPACA_COLUMNS = {"prompt": "instruction", "query": "input", "response": "output", "history": "history"}
_DEFAULT_COLUMNS = {"prompt": "instruction", "query": "input", "response": "output", "messages": "conversations"}
_DEFAULT_TAGS = {
    "role_tag": "from",
    "content_tag": "value",
    "user_tag": "human",
    "assistant_tag": "gpt",
    "observation_tag": "observation",
    "function_tag": "function_call",
    "system_tag": "system",
}


def read_config(section: Section, config: TrainConfig) -> bool:
    own = section.has("stage", "cutoff_len", "finetuning_type", "dataset_dir", "tokenized_path", "image_max_pixels")
    if not own and not (section.has("model_name_or_path") and section.has("dataset", "template")):
        return False
    take_model(config, section, "model_name_or_path")
    for setting, key in SETTING_NAMES.items():
        if setting != "media_root":
            config.take(setting, section, key, float if setting == "fps" else int)
    for key, kind in _OPTIONS.items():
        config.take_option(section, key, kind)
    if section.get("template", str) in TEMPLATES:
        config.take_option(section, "template", str)
    else:
        config.unmodelled.append(
            f"{section.origin('template')} is not one of {', '.join(TEMPLATES)}; the model's usual one is assumed"
        )
    if section.get("stage", str) not in (None, "sft", "dpo", "rm", "kto"):
        config.note(section, {"stage": "builds its sequences in another way; rows are counted as for sft"})
    if section.get("mask_history", bool) and section.get("train_on_prompt", bool):
        config.refuse("mask_history", "LLaMA-Factory refuses mask_history together with train_on_prompt")
    config.note(section, _UNMODELLED)
    config.note(Section(os.environ, "environment"), dict.fromkeys(_PLACEHOLDERS, "changes the marker"))
    folder = located(section.get("dataset_dir", str) or "data", section.source)
    config.paths["dataset_dir"] = folder
    media_key = "media_dir" if section.is_set("media_dir") else "dataset_dir"
    media = located(section.get(media_key, str) or "data", section.source)
    if os.path.isdir(media):
        config.paths["media_dir"] = media
        config.values["media_root"] = (media, section.origin(media_key) + ("" if section.has(media_key) else " unset"))
    # A cache that exists is all that training reads, whatever the datasets and settings now say.
    cache = section.get("tokenized_path", str)
    if cache and os.path.isdir(path := located(cache, section.source)) and os.listdir(path):
        config.add_file("tokenized_path", path, {"trainer_options": (*config.options, ("tokenized_path", path))})
    else:
        _add_datasets(section, config, folder)
    return True


def _add_datasets(section: Section, config: TrainConfig, folder: str) -> None:
    names = list(dict.fromkeys(section.names("dataset", ",") + section.names("eval_dataset", ",")))
    path, is_remote = os.path.join(folder, "dataset_info.json"), folder == "ONLINE" or folder.startswith("REMOTE:")
    if is_remote or not os.path.exists(path):
        absent = "it is on a hub" if is_remote else f"there is no {path}"
        config.datasets += [ConfiguredDataset(name, None, absent) for name in names]
        return
    info = read_section(path)
    for name in names:
        entry = info.section(name)
        if not info.has(name):
            absent = f"{path} does not list it{suggestion(name, info.values)}"
            config.datasets.append(ConfiguredDataset(name, None, absent))
        elif remote := next((key for key in _REMOTE_KEYS if entry.has(key)), None):
            config.datasets.append(ConfiguredDataset(name, None, f"it is not a local file ({remote})"))
        elif file := entry.get("file_name", str):
            config.add_file(name, os.path.join(folder, file), _dataset_values(entry, config))
            if not entry.has("num_samples") and os.path.isfile(os.path.join(folder, file)):
                most = section.values.get("max_samples")
                config.datasets[-1].most_rows = most if type(most) is int else None
        else:
            raise VllintError(f"{info.origin(name)} has no file_name")


def _dataset_values(entry: Section, config: TrainConfig) -> dict[str, Any]:
    formatting = entry.get("formatting", str, ("alpaca", "sharegpt", "openai")) or "alpaca"
    # Giving `columns` or `tags` unsets every key of that block that is not listed.
    columns = entry.section("columns") if entry.has("columns") else Section(_DEFAULT_COLUMNS, entry.source)
    tags = entry.section("tags") if entry.has("tags") else Section(_DEFAULT_TAGS, entry.source)
    # Under a name of its own, the turns' column shows whether a row really has it.
    turns = {"messages": "messages" if columns.get("messages", str) == "messages" else "conversations"}
    known = _SHARED_COLUMNS | (_ALPACA_COLUMNS if formatting == "alpaca" else turns)
    mapped = {ours: theirs for key, ours in known.items() if (theirs := columns.get(key, str))}
    options: dict[str, Any] = {"formatting": formatting, "columns": tuple(mapped)}
    if formatting != "alpaca":
        options["tags"] = tuple((key, value) for key in _DEFAULT_TAGS if (value := tags.get(key, str)))
        for key, readable in (("role_tag", ("role", "from")), ("content_tag", ("content", "value"))):
            if tags.get(key, str) not in (None, *readable):
                config.note(tags, {key: f"names a key other than {' or '.join(readable)}, so the turns can't be read"})
    return {
        "columns": tuple((theirs, ours) for ours, theirs in mapped.items() if theirs != ours),
        "trainer_options": (*config.options, *options.items()),
    }
