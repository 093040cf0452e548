"""A LLaMA-Factory YAML."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vllint.core.errors import VllintError
from vllint.core.messages import quoted, suggestion
from vllint.measure.trainer import export_record
from vllint.measure.trainer.config import Section, TrainConfig, located, take_hub_access, take_model
from vllint.measure.trainer.towers import take_sharding
from vllint.trainers.llamafactory.entries import add_datasets
from vllint.trainers.llamafactory.options import OPTIONS, refusals
from vllint.trainers.llamafactory.sampler import sampler_of
from vllint.trainers.llamafactory.templates import registry

SETTING_NAMES = {
    "max_length": "cutoff_len",
    "min_pixels": "image_min_pixels",
    "max_pixels": "image_max_pixels",
    "video_max_pixels": "video_max_pixels",
    "fps": "video_fps",
    "max_frames": "video_maxlen",
    "audio_in_video": "use_audio_in_video",
    "media_root": "media_dir",
}
_OPTIONS = {
    "video_min_pixels": int,
    "default_system": str,
    "mask_history": bool,
    "train_on_prompt": bool,
    "enable_thinking": bool,
    "preserve_thinking": bool,
    "packing": bool,
    "neat_packing": bool,
    "crop_to_patches": bool,
    "image_do_pan_and_scan": bool,
}
_TELLING_KEYS = ("stage", "cutoff_len", "finetuning_type", "dataset_dir", "tokenized_path", "image_max_pixels")
_OTHER_HUBS = ("USE_MODELSCOPE_HUB", "USE_OPENMIND_HUB")


def read_config(section: Section, config: TrainConfig) -> bool:
    has_usual_keys = section.has("model_name_or_path") and section.has("dataset", "template")
    if not has_usual_keys and not section.has(*_TELLING_KEYS):
        return False
    if section.source.endswith(".json"):
        config.refuse_bom("config", section.source)
    take_model(config, section, "model_name_or_path")
    if not any(os.environ.get(name, "").lower() in ("true", "y", "1") for name in _OTHER_HUBS):
        take_hub_access(config, section, revision="model_revision", cache_dir="cache_dir", token="hf_hub_token")
    elif section.values.get("model_revision") != "main":
        config.note(section, {"model_revision": "is one of another hub, which vllint does not ask"})
    for setting, key in SETTING_NAMES.items():
        if setting != "media_root":
            config.take(setting, section, key, {"fps": float, "audio_in_video": bool}.get(setting, int))
    for key, kind in _OPTIONS.items():
        config.take_option(section, key, kind)
    config.set_options(stage=section.get("stage", str) or "sft")
    _take_template(section, config)
    listed = {key: section.names(key, ",") for key in ("dataset", "eval_dataset")}
    _sort_options(section, config, listed)
    folder = located(section.get("dataset_dir", str) or "data", section.source)
    config.paths["dataset_dir"] = folder
    config.other_files.append(os.path.join(folder, "dataset_info.json"))
    media_key = "media_dir" if section.is_set("media_dir") else "dataset_dir"
    media = located(section.get(media_key, str) or "data", section.source)
    if os.path.isdir(media):
        config.paths["media_dir"] = media
        config.values["media_root"] = (media, section.origin(media_key) + ("" if section.has(media_key) else " unset"))
    elif media_key == "media_dir":
        config.values["media_root"] = (".", f"{section.origin(media_key)} is no folder")
    # A cache that exists is all that training reads, whatever the datasets and settings now say.
    cached = section.get("tokenized_path", str)
    if cached and os.path.isdir(path := located(cached, section.source)) and os.listdir(path):
        options = ("tokenized_path", path), *_to_compare(section, config, listed, path)
        config.add_file("tokenized_path", path, {"trainer_options": (*config.options, *options)}).is_cache = True
    else:
        add_datasets(section, config, folder, listed)
    config.sampler = sampler_of(section.values, listed, is_cached=config.is_cached)
    take_sharding(config, section.values)
    return True


def _to_compare(section: Section, config: TrainConfig, listed: dict[str, list[str]], cache: str) -> list[Any]:
    """For a cache that `vllint export` wrote, the option that says which rows the config would draw today."""
    if not listed["dataset"] or not export_record.exists_in(cache):
        return []
    fresh = replace(config, datasets=[], findings=[], unmodelled=[], beside_the_rows=[])
    fresh.sampler = sampler_of(section.values, listed, is_cached=False)
    with suppress(VllintError):  # training does not read dataset_info.json either
        add_datasets(section, fresh, config.paths["dataset_dir"], listed)
    return [export_record.as_option(export_record.drawing_of(fresh))]


def _take_template(section: Section, config: TrainConfig) -> None:
    name, known = section.get("template", str), registry()["templates"]
    if name is not None and name not in known:
        config.refuse("template", f"LLaMA-Factory has no template {quoted(name, 60)}{suggestion(name, known)}")
        return
    config.set_options(template=name or "")
    if registry()["formats"].get(name, {}).get("efficient_eos") and section.get("train_on_prompt", bool):
        config.refuse("train_on_prompt", f"LLaMA-Factory does not start: the template {name} has no `train_on_prompt`")


def _sort_options(section: Section, config: TrainConfig, listed: dict[str, list[str]]) -> None:
    OPTIONS.sort(section, config)
    for key, why in dict(refusals(section.values, listed)).items():
        config.refuse(key, f"LLaMA-Factory does not start: `{key}` {why}")
    config.refuse_repeated(section, "LLaMA-Factory")
    if section.values.get("stage") == "ppo":
        config.note(section, {"stage": "builds its sequences in another way; rows are counted as for sft"})
    if section.values.get("flash_attn") != "fa2":
        effect = "makes a mask of its own without `flash_attn: fa2`, which may fail"
        config.note(section, {"neat_packing": effect}, changes_rows=False)
    numbers = ("val_size", "preprocessing_num_workers", "preprocessing_batch_size")
    config.set_options(**{key: value for key in numbers if type(value := section.values.get(key)) in (int, float)})
    if section.values.get("mix_strategy", "concat") != "concat" or section.is_set("streaming"):
        config.set_options(is_shuffled=True)
