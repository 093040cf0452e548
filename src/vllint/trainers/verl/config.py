"""A Hydra config of verl, for RL or for SFT. Interpolations, and other files than verl's own, are not followed."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from vllint.core.messages import quoted, suggestion
from vllint.measure.trainer.config import ConfiguredDataset, Section, TrainConfig, located, take_model
from vllint.measure.trainer.sampler import Sampler
from vllint.measure.trainer.unknown_options import Gap, Reach, mark_unknown
from vllint.trainers.shared.options import OptionTable, Unmodelled, names, note, registry_of

COLUMNS = {
    "prompt_key": "prompt",
    "messages_key": "messages",
    "image_key": "images",
    "video_key": "videos",
    "tools_key": "tools",
}
_TOOLS, _SAMPLES = Unmodelled("adds tools to the prompt"), Unmodelled("loads only some of the rows", -1)
DATA_OPTIONS = OptionTable(
    modelled=frozenset(COLUMNS)
    | names("""
        filter_overlong_prompts image_patch_size max_length max_prompt_length pad_mode train_batch_size train_files
        truncation val_files ignore_input_ids_mismatch
    """),
    harmless=names("""
        audio_key balance_dp_token dataloader_num_workers enable_thinking_key filter_overlong_prompts_workers
        gen_batch_size max_response_length max_token_len_per_gpu micro_batch_size_per_gpu
        num_workers return_full_prompt return_multi_modal_inputs return_raw_chat return_raw_input_ids reward_fn_key seed
        shuffle trust_remote_code use_dynamic_bsz use_shm val_batch_size validation_shuffle custom_cls
    """),
    unmodelled={
        "apply_chat_template_kwargs": Unmodelled("changes the prompt's text", reach=Reach.LENGTH),
        "enable_thinking_default": Unmodelled("changes the prompt's text", "none", Reach.LENGTH),
        "function_tool_path": _TOOLS,
        "mm_processor_kwargs": Unmodelled("changes how media are resized", reach=Reach.SIZES),
        "tokenizer": Unmodelled("names another tokenizer", reach=Reach.LENGTH),
        "tool_config_path": _TOOLS,
        "train_max_samples": _SAMPLES,
        "val_max_samples": _SAMPLES,
    },
)
_OF_THE_MODEL = {
    "custom_chat_template": Unmodelled("replaces the model's chat template", reach=Reach.PROMPT),
    "external_lib": Unmodelled("runs code that may change the processor", reach=Reach.PROMPT),
    "hf_config_path": Unmodelled("takes the model's config from elsewhere", reach=Reach.SIZES),
    "tokenizer_path": Unmodelled("takes the processor from elsewhere", reach=Reach.PROMPT),
}
_OF_THE_ROLLOUT = {
    "": {"prompt_length": "limits the prompt a second time", "max_model_len": "may stop the rollout of a long prompt"},
    "multi_turn": {"enable": "adds tools and turns during the rollout"},
    "agent": dict.fromkeys(("default_agent_loop", "agent_loop_config_path"), "builds the prompt in another way"),
}
# Of a modelled option whose value is not known.
_REACHES = (
    dict.fromkeys(COLUMNS, Reach.ROWS)
    | dict.fromkeys(("max_length", "max_prompt_length", "truncation", "filter_overlong_prompts"), Reach.LENGTH)
    | {"path": Reach.PROMPT}
)
_OWN_DEFAULTS = ("_self_", "ppo_trainer", "ppo_megatron_trainer", "sft_trainer_engine")

own_keys = partial(registry_of, __package__)  # the keys of the configs that verl ships, as a tree


def read_config(section: Section, config: TrainConfig) -> bool:
    given = section.values.get("data")
    if not section.has("actor_rollout_ref") and not (isinstance(given, dict) and DATA_OPTIONS.modelled & set(given)):
        return False
    is_rl = section.has("actor_rollout_ref") or section.section("data").has("max_prompt_length", "prompt_key")
    data = _resolved(section.section("data"), config)
    model = _resolved((section.section("actor_rollout_ref") if is_rl else section).section("model"), config)
    take_model(config, model, "path" if model.has("path") else "partial_pretrain")
    config.take("max_length", data, "max_prompt_length" if is_rl else "max_length", int)
    for key, kind in ("filter_overlong_prompts", bool), ("image_patch_size", int), ("train_batch_size", int):
        config.take_option(data, key, kind)
    config.take_option(data, "ignore_input_ids_mismatch", bool)
    config.take_option(data, "truncation", str, ("error", "left", "right", "middle"))
    config.take_option(data, "pad_mode", str, ("right", "no_padding"))
    named = {ours: theirs for key, ours in COLUMNS.items() if (theirs := data.get(key, str) or ours) != ours}
    config.set_options(is_rl=is_rl)
    if named:
        config.set_options(named=tuple(named.items()))
        renames = tuple((theirs, ours) for ours, theirs in named.items())
        config.values["columns"] = (renames, f"{section.source}: data.*_key")
    _sort_options(section, data, model, config)
    if not is_rl and data.values.get("pad_mode") == "right":
        config.note(data, {"pad_mode": "stacks the pixels of a batch's rows, which fails unless all have one size"})
    if not is_rl and data.values.get("truncation") == "middle":
        config.refuse("data.truncation", "verl's SFT dataset takes no `truncation` but error, left or right")
    training = data.names("train_files")
    if not training and data.names("val_files"):
        config.unmodelled.append(f"{data.origin('train_files')} names no file, so only the validation rows are read")
    for name in dict.fromkeys(training + data.names("val_files")):
        dataset = config.add_file(name, located(name, section.source))
        dataset.is_training = name in training
        if data.section("custom_cls").is_set("path"):
            continue  # it may load any type of file
        if is_rl and not name.endswith((".parquet", ".json", ".jsonl")):
            dataset.refuse(name, f"verl's RL dataset loads only .parquet, .json and .jsonl files, not {quoted(name)}")
        elif not is_rl and os.path.splitext(name)[1] in (".json", ".jsonl", ".csv", ".gz", ".arrow"):
            dataset.refuse(name, f"verl's SFT dataset loads only Parquet, not {quoted(name)}")
    config.sampler = Sampler(sharding="FSDP")
    return True


def _sort_options(section: Section, data: Section, model: Section, config: TrainConfig) -> None:
    DATA_OPTIONS.sort(data, config)
    if data.section("custom_cls").is_set("path"):
        reason = f"{data.origin('custom_cls.path')} is not modelled: it replaces verl's dataset class"
        config.unmodelled.append(Gap.of("custom_cls", reason))
        mark_unknown(config, "custom_cls", Reach.ROWS, Reach.MEDIA_ROOT)
    for key in filter(model.is_set, _OF_THE_MODEL):
        note(config, model, key, _OF_THE_MODEL[key])
    rollout = section.section("actor_rollout_ref").section("rollout")
    for key, effects in _OF_THE_ROLLOUT.items():
        config.note(rollout.section(key) if key else rollout, effects)
    defaults = section.values.get("defaults") or []
    if not isinstance(defaults, list) or any(one not in _OWN_DEFAULTS for one in defaults):
        config.note(section, {"defaults": "draws on other config files, which are not read"})
        if not data.has("max_length", "max_prompt_length"):
            mark_unknown(config, "defaults", Reach.LENGTH)
        if not data.has("prompt_key", "messages_key"):
            mark_unknown(config, "data.*_key", Reach.FORM)
    rest = section.without("data", "defaults", "hydra").values
    config.unmodelled += [f"{section.source}: {key}" for key in _unknown(rest, own_keys(), "")]
    config.refuse_repeated(section, "verl")


def _unknown(values: Mapping[Any, Any], known: Mapping[str, Any], prefix: str) -> list[str]:
    """List the keys that verl's own configs lack. Any key may stand below one of their leaves."""
    reasons = []
    for key, value in values.items():
        if key not in known and key != "partial_pretrain":
            reasons.append(f"{prefix}{key} is no option that vllint knows{suggestion(str(key), known)}")
        elif isinstance(value, dict) and known.get(key):
            reasons += _unknown(value, known[key], f"{prefix}{key}.")
    return reasons


def _resolved(section: Section, config: TrainConfig) -> Section:
    """Drop the values that only Hydra can work out, and note them."""
    for key in [key for key, value in section.values.items() if isinstance(value, str) and "${" in value]:
        if key == "path" or key in DATA_OPTIONS.modelled:
            config.note(section, {key: "is an interpolation, which vllint can't resolve"})
            mark_unknown(config, "model" if key == "path" else key, _REACHES.get(key))
        elif key in _OF_THE_MODEL or key in DATA_OPTIONS.unmodelled:
            continue  # it is reported as not modelled, whatever its value
        if key in ("train_files", "val_files"):
            name = f"data.{key}"
            config.datasets.append(ConfiguredDataset(name, None, "it is an interpolation", is_training=key[0] == "t"))
        section = section.without(key)
    return section
