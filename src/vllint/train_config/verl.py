"""A verl YAML, for RL or for SFT. Hydra's defaults lists and interpolations are not followed."""

from vllint.train_config.base import Section, TrainConfig, located, take_model

_COLUMNS = {
    "prompt_key": "prompt",
    "messages_key": "messages",
    "image_key": "images",
    "video_key": "videos",
    "tools_key": "tools",
}
_UNMODELLED = {
    "apply_chat_template_kwargs": "changes the prompt's text",
    "mm_processor_kwargs": "changes how media are resized",
    "tool_config_path": "adds tools to the prompt",
    "function_tool_path": "adds tools to the prompt",
}


def recognises(section: Section) -> bool:
    return section.has("actor_rollout_ref") or isinstance(section.values.get("data"), dict)


def read(section: Section, config: TrainConfig) -> None:
    data = _resolved(section.section("data"), config)
    is_rl = section.has("actor_rollout_ref") or data.has("max_prompt_length", "prompt_key")
    model = _resolved((section.section("actor_rollout_ref") if is_rl else section).section("model"), config)
    take_model(config, model, "path" if model.has("path") else "partial_pretrain")
    config.take("max_length", data, "max_prompt_length" if is_rl else "max_length", int)
    config.take_option(data, "filter_overlong_prompts", bool)
    config.take_option(data, "truncation", str, ("error", "left", "right", "middle"))
    config.take_option(data, "pad_mode", str, ("right", "no_padding"))
    if is_rl:
        config.take_option(data, "image_patch_size", int)
    else:
        config.note(data, {"image_patch_size": "sets the grid that media are first resized to; the model's is assumed"})
    config.note(data, _UNMODELLED)
    config.note(data.section("custom_cls"), {"path": "replaces verl's dataset class"})
    config.note(model, {"custom_chat_template": "replaces the model's chat template"})
    config.note(section, {"defaults": "draws on other config files, which are not read"})
    renames = [(theirs, ours) for key, ours in _COLUMNS.items() if (theirs := data.get(key, str) or ours) != ours]
    if renames:
        config.values["columns"] = (tuple(renames), f"{section.source}: data.*_key")
    for name in dict.fromkeys(data.names("train_files") + data.names("val_files")):
        config.add_file(name, located(name, section.source))


def _resolved(section: Section, config: TrainConfig) -> Section:
    """Without the values that only Hydra can work out."""
    for key in [key for key, value in section.values.items() if isinstance(value, str) and "${" in value]:
        if key in ("path", "train_files", "val_files", "max_prompt_length", "max_length", "truncation"):
            config.note(section, {key: "is an interpolation, so it is taken as unset"})
        section.values = {name: value for name, value in section.values.items() if name != key}
    return section
