"""An ms-swift config or args.json, with the environment variables that it takes its media limits from."""

import os
import re

from vllint.dialects.view import KNOWN_COLUMNS
from vllint.trainers.config import ConfiguredDataset, Section, TrainConfig, located, take_model

SETTING_NAMES = {
    "max_length": "max_length",
    "min_pixels": "MIN_PIXELS",
    "max_pixels": "MAX_PIXELS",
    "video_max_pixels": "VIDEO_MAX_PIXELS",
    "fps": "FPS",
    "max_frames": "FPS_MAX_FRAMES",
    "media_root": "ROOT_IMAGE_DIR",
}
# A limit in pixels is floored to tokens, unless the same limit is given in tokens.
TOKEN_LIMITS = {
    "MIN_PIXELS": "IMAGE_MIN_TOKEN_NUM",
    "MAX_PIXELS": "IMAGE_MAX_TOKEN_NUM",
    "VIDEO_MIN_PIXELS": "VIDEO_MIN_TOKEN_NUM",
    "VIDEO_MAX_PIXELS": "VIDEO_MAX_TOKEN_NUM",
}
_TEMPLATES = (None, "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
_UNMODELLED = {
    "packing": "joins rows",
    "agent_template": "changes the text of tools and tool calls",
    "new_special_tokens": "changes how text is split into tokens",
    "response_prefix": "adds text before each answer",
    "custom_dataset_info": "may rename columns",
    "custom_register_path": "may register its own templates and datasets",
    "external_plugins": "may register its own templates and datasets",
    "cached_dataset": "adds rows that are not scanned",
}
_UNMODELLED_VARIABLES = dict.fromkeys(
    ("MAX_RATIO", "FRAME_FACTOR", "SPATIAL_MERGE_SIZE"), "changes how media are resized or sampled"
)


def read_config(section: Section, config: TrainConfig) -> bool:
    own = section.has("swift_version", "ENV", "tuner_type", "train_type", "truncation_strategy")
    if not own and not (isinstance(section.values.get("model"), str) and section.has("dataset", "max_length")):
        return False
    take_model(config, section, "model")
    config.take("max_length", section, "max_length", int)
    config.take_option(section, "max_pixels", int)
    config.take_option(section, "strict", bool)
    if section.get("truncation_strategy", str) == "split":
        config.note(section, {"truncation_strategy": "splits a long row into several"})
    else:
        config.take_option(section, "truncation_strategy", str, ("delete", "left", "right"))
    if section.get("loss_scale", str) in (None, "default", "last_round", "all"):
        config.take_option(section, "loss_scale", str)
    else:
        config.note(section, {"loss_scale": "changes which tokens are trained on"})
    if (section.get("system", str) or "").endswith(".txt"):
        config.note(section, {"system": "names a file that holds the system prompt"})
    else:
        config.take_option(section, "system", str)
    _note_unmodelled(section, config)
    _read_variables(section, config)
    columns = section.section("columns")
    renames = [(theirs, ours) for theirs in columns.values if (ours := columns.get(theirs, str)) in KNOWN_COLUMNS]
    if renames:
        config.values["columns"] = (tuple(renames), section.origin("columns"))
    for name in dict.fromkeys(section.names("dataset") + section.names("val_dataset")):
        path = located(re.sub(r"#\d+\Z", "", name), section.source)  # #N draws N rows
        if os.path.exists(path) or os.path.splitext(path)[1]:
            config.add_file(name, path)
        else:
            config.datasets.append(ConfiguredDataset(name, None, "it is not a local file or folder"))
    return True


def _note_unmodelled(section: Section, config: TrainConfig) -> None:
    config.note(section, _UNMODELLED)
    if section.get("template", str) not in _TEMPLATES:
        config.note(section, {"template": "is not the model's usual one, which is assumed"})
    if section.get("template_backend", str) not in (None, "swift"):
        config.note(section, {"template_backend": "renders the prompt with the model's chat template"})
    if section.get("use_chat_template", bool) is False:
        config.unmodelled.append(f"{section.origin('use_chat_template')} is not modelled: rows are counted as chats")


def _read_variables(section: Section, config: TrainConfig) -> None:
    keywords = section.section("model_kwargs")
    upper = Section({key.upper(): value for key, value in keywords.values.items()}, section.source, "model_kwargs.")
    # ms-swift's own order of precedence.
    places = (upper, Section(os.environ, "environment"), section.section("ENV"))

    def place(name: str) -> Section:
        return next((place for place in places if place.is_set(name)), Section({}, ""))

    for name in (*TOKEN_LIMITS.values(), "FPS_MIN_FRAMES", "MODEL_SEQ_LEN", "VIDEO_MIN_PIXELS"):
        config.take_option(place(name), name, int)
    for setting, name in SETTING_NAMES.items():
        if setting == "media_root":
            if os.path.isdir(root := located(place(name).get(name, str) or "\0", section.source)):
                config.values[setting] = (root, place(name).origin(name))
        elif name.isupper() and TOKEN_LIMITS.get(name) not in dict(config.options):  # a limit in tokens wins
            config.take(setting, place(name), name, float if setting == "fps" else int)
    for name, effect in _UNMODELLED_VARIABLES.items():
        config.note(place(name), {name: effect})
