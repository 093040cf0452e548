"""An ms-swift config, args.json or shell script, and what ms-swift refuses in it before it reads a row."""

import ast
import json
import os
from contextlib import suppress
from typing import Any

from vllint.findings import DraftFinding
from vllint.trainers.config import Section, TrainConfig, located, take_model
from vllint.trainers.options import best_model_fault
from vllint.trainers.swift import command
from vllint.trainers.swift.arguments import parse
from vllint.trainers.swift.command import Invocation
from vllint.trainers.swift.entries import read_datasets
from vllint.trainers.swift.feed import feed_of
from vllint.trainers.swift.options import OPTIONS
from vllint.trainers.swift.registry import registry
from vllint.trainers.swift.variables import VARIABLES, read_variables
from vllint.wording import quoted, suggestion

STRATEGIES = ("default", "last_round", "all")
_MODELLED_SCALES = ("base", "ignore_empty_think", "hermes")
_FLASH = ("flash_attn", "flash_attention_2", "flash_attention_3", "flash_attention_4")
_NEED_SOLUTIONS = ("accuracy", "cosine", "math", "toolbench")
_PAIRED = ("dpo", "orpo", "simpo", "cpo")
_ALIKE = "needs `eval_strategy` to equal `save_strategy`"
_LONGEST_TEXT = 2**20


def read_config(section: Section, config: TrainConfig) -> bool:
    own = section.has("swift_version", "ENV", "tuner_type", "train_type", "truncation_strategy", "rlhf_type")
    if not own and not (isinstance(section.values.get("model"), str) and section.has("dataset", "max_length")):
        return False
    _read(command.of_file(section), config)
    return True


def read_script(path: str) -> TrainConfig:
    config = TrainConfig(path, {"trainer": ("swift", f"{path}: its command")})
    invocation = command.of_script(config)
    values = _read(invocation, config)
    exported = {name: value for name, value in invocation.exported.items() if name in VARIABLES.known}
    implied: dict[str, dict[str, Any]] = {
        "rlhf": {"rlhf_type": "dpo"},
        "pt": {"use_chat_template": False, "loss_scale": "all"},
    }
    config.script = implied.get(invocation.command.split()[-1], {}) | values | {"ENV": invocation.variables | exported}
    config.paths["folder"] = invocation.folder
    return config


def _read(invocation: Invocation, config: TrainConfig) -> dict[str, Any]:
    values, folder, path = parse(invocation, config), invocation.folder, config.path
    section = Section(values, path)
    task = _task(invocation.command, values)
    implied = {"remove_unused_columns": True} if task == "grpo" else {}  # it sets that for itself
    OPTIONS.sort(Section({key: one for key, one in (values | implied).items() if key != "train_type"}, path), config)
    config.note(
        section, {"train_type": "is ms-swift 3's name for `tuner_type`, and vllint follows 4.6, which refuses it"}
    )
    for key, message in _refusals(invocation.command, task, values):
        config.refuse(key, message)
    model = values.get("model", "")
    is_moved = folder and os.path.isdir(os.path.join(folder, model))
    take_model(
        config, Section({"model": os.path.join(folder, model)}, path) if model and is_moved else section, "model"
    )
    config.take("max_length", section, "max_length", int)
    for key, kind in ("max_pixels", int), ("num_labels", int), ("template", str), ("model_type", str):
        config.take_option(section, key, kind)
    for key in ("add_non_thinking_prefix", "disable_ignore_empty_think"):
        config.take_option(section, key, bool)
    config.set_options(**{"model": config.values["model"][0]} if "model" in config.values else {})
    options = _options(invocation.command, task, section, config) | _texts(section, config, folder)
    config.set_options(**options, **{"folder": folder} if folder else {})
    keywords = _mapping("model_kwargs", section, config, folder)
    read_variables(
        config,
        Section({key.upper(): value for key, value in keywords.items()}, path, "model_kwargs."),
        Section(invocation.exported, path),
        Section(os.environ, "environment"),
        Section(invocation.variables, path, "ENV."),
        folder=folder,
    )
    config.feed = feed_of(invocation, values, task)
    read_datasets(section, config, folder)
    return values


def _task(name: str, values: dict[str, Any]) -> str:
    """One of sft, dpo (for all that compare two answers), rm, kto, grpo, gkd, ppo, or a `task_type`."""
    if name.endswith("rlhf"):
        return "dpo" if (kind := values.get("rlhf_type", "dpo")) in _PAIRED else str(kind)
    kind = values.get("task_type", "seq_cls" if "num_labels" in values else "causal_lm")
    return "sft" if kind == "causal_lm" else str(kind)


def _refusals(name: str, task: str, values: dict[str, Any]) -> list[tuple[str, str]]:
    get, known, is_swift = values.get, registry(), name.startswith("swift")
    joins = "packing" if get("packing") else "padding_free" if get("padding_free") else ""
    is_open = get("external_plugins") or get("custom_register_path")  # a plugin may register more names
    is_cached, cut = get("cached_dataset") or get("cached_val_dataset"), get("truncation_strategy")
    is_chat, kind = get("use_chat_template", not name.endswith("pt")), get("rlhf_type", "dpo")
    ratio = float(get("split_dataset_ratio", 0))
    has_kl = task == "kto" and get("loss_type") != ["apo_zero_unpaired"]
    needs_steps = has_kl and "gradient_accumulation_steps" not in values
    refused = [
        (joins, is_swift and get("attn_impl") not in _FLASH, "needs `attn_impl` flash_attn"),
        (joins, is_swift and "rlhf" in name and kind not in ("dpo", "kto", "grpo", "gkd"), f"can't go with {kind}"),
        ("lazy_tokenize", get("packing") or get("streaming"), "can't go with `packing` or `streaming`"),
        ("group_by_length", is_swift and get("lazy_tokenize"), "can't go with `lazy_tokenize`"),
        ("streaming", is_cached, "can't go with a cached dataset"),
        ("cached_dataset", task == "grpo", "can't go with GRPO"),
        ("truncation_strategy", task == "grpo" and cut not in ("left", "delete"), "must be left or delete for GRPO"),
        ("truncation_strategy", cut == "split" and (is_chat or task != "sft"), "can be split only for `swift pt`"),
        ("task_type", task == "seq_cls" and "num_labels" not in values, "seq_cls needs `num_labels`"),
        ("split_dataset_ratio", not 0 <= ratio < 1 and not get("val_dataset"), "must be at least 0 and below 1"),
        ("load_best_model_at_end", best_model_fault({"eval_strategy": get("save_strategy", "steps")} | values), _ALIKE),
        ("rlhf_type", is_swift and needs_steps, "kto needs `gradient_accumulation_steps`, or it raises TypeError"),
        ("use_vllm", is_swift and task in ("grpo", "gkd") and not get("vllm_mode"), "needs `vllm_mode`"),
        ("vllm_mode", is_swift and task in ("grpo", "gkd") and not get("use_vllm"), "needs `use_vllm`"),
    ]
    found = [(key, f"ms-swift does not start: `{key}` {why}") for key, holds, why in refused if get(key) and holds]
    first, *scales = get("loss_scale", "default").split("+")
    registered = (
        ("template", [get("template")], known["text_templates"] + known["other_templates"]),
        ("loss_scale", scales + [first] * (first not in STRATEGIES), known["loss_scales"]),
        ("reward_funcs", get("reward_funcs", ()) if task == "grpo" else (), known["rewards"]),
    )
    for key, given, choices in () if is_open else registered:
        unknown = (one for one in given if one is not None and one not in choices)
        found += [(key, f"ms-swift has no {key} {quoted(one, 60)}{suggestion(one, choices)}") for one in unknown]
    return found


def _options(name: str, task: str, section: Section, config: TrainConfig) -> dict[str, Any]:
    get: Any = section.values.get
    usual = "all" if name.endswith("pt") else "last_round" if name.endswith("rlhf") else "default"
    options = {key: get(key) for key in ("strict", "problem_type", "disable_auto_column_mapping") if get(key)}
    options |= {"task": task, "loss_scale": get("loss_scale", usual)}
    options["truncation_strategy"] = get("truncation_strategy", "left" if task == "grpo" else "delete")
    encodes_early = any(map(get, ("packing", "streaming", "group_by_length", "cached_dataset", "cached_val_dataset")))
    is_evaluated = get("eval_strategy", get("save_strategy")) != "no" and not get("val_dataset")
    flags = {
        "plain": not get("use_chat_template", not name.endswith("pt")),
        "eager": not get("lazy_tokenize", not encodes_early),
        "splits": is_evaluated and float(get("split_dataset_ratio", 0)) > 0,
        "needs_solution": task == "grpo" and any(one in _NEED_SOLUTIONS for one in get("reward_funcs", ())),
        "on_policy": task == "gkd" and float(get("lmbda", 0.5)) == 1,
    }
    too_short = int(get("vllm_max_model_len", 0)) in range(1, int(get("max_length", 2**40)))
    effects = {
        "truncation_strategy": (get("truncation_strategy") == "split", "splits a long row into several"),
        "loss_scale": (
            not set(options["loss_scale"].split("+")) <= {*STRATEGIES, *_MODELLED_SCALES},
            "changes which tokens are trained on",
        ),
        "task_type": (task in ("embedding", "reranker", "generative_reranker", "decision"), "reads other columns"),
        "rlhf_type": (task == "ppo", "has a loader of its own"),
        "vllm_max_model_len": (too_short, "may stop the rollout of a row that fits `max_length`"),
    }
    config.note(section, {key: effect for key, (holds, effect) in effects.items() if holds})
    return options | {key: True for key, holds in flags.items() if holds}


def _texts(section: Section, config: TrainConfig, folder: str) -> dict[str, Any]:
    """The system prompt and the columns, which may each stand in a file."""
    options: dict[str, Any] = {}
    if (system := section.values.get("system")) is not None:
        options["system"] = _content(system, config, folder) if system.endswith(".txt") else system.replace("\\n", "\n")
        if options["system"] is None:
            config.refuse("system", f"ms-swift takes {quoted(system)} for a file, and can't read it")
            del options["system"]
        elif system == "None":
            message = "the system prompt is the word None, which is what ms-swift makes of null"
            config.findings.append(DraftFinding(message, "system", remedy="Leave it out.", rule="ignored-setting"))
    if columns := _mapping("columns", section, config, folder):
        options["columns"] = tuple((theirs, str(ours)) for theirs, ours in columns.items())
    return options


def _mapping(key: str, section: Section, config: TrainConfig, folder: str) -> dict[str, Any]:
    text = section.values.get(key, "{}")
    text = _content(text, config, folder) or text
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := read(text), dict):
                return {str(name): inner for name, inner in value.items()}
    if text.lstrip().startswith("{"):
        config.unmodelled.append(f"{section.origin(key)} is broken JSON, which ms-swift mends by guessing")
    else:
        config.refuse(key, f"`{key}` should be a JSON object, or a file with one, but is {quoted(text, 60)}")
    return {}


def _content(name: str, config: TrainConfig, folder: str) -> str | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path := located(os.path.join(folder, name), config.path)):
            with open(path, encoding="utf-8") as file:
                return file.read(_LONGEST_TEXT)
    return None
