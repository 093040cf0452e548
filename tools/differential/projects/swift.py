"""ms-swift projects: each task and row form, from a YAML, from a shell script or from vllint's flags alone."""

import json
import random
import shlex

import yaml

from differential import conversations, drafts, models
from differential.drafts import Draft, embedded, needs, parts_of, turns_of
from differential.project import Project

_USUAL = {"tuner_type": "lora", "lora_rank": 8, "learning_rate": 1e-4, "num_train_epochs": 1, "save_steps": 50}
_TASKS = {
    "sft": {},
    "dpo": {"rlhf_type": "dpo"},
    "rm": {"rlhf_type": "rm"},
    "kto": {"rlhf_type": "kto", "gradient_accumulation_steps": 8},
    "grpo": {
        "rlhf_type": "grpo",
        "reward_funcs": ["accuracy"],
        "num_generations": 2,
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 2,
    },
    "seq_cls": {"task_type": "seq_cls", "num_labels": 2, "problem_type": "single_label_classification"},
}
_NAMES = (("query", "response"), ("question", "answer"), ("problem", "solution"), ("instruction", "output"))


def generate(rng: random.Random) -> Project:
    project = Project(rng.choice(list(models.NAMES)), rng.choice(("train.yaml", "train.sh", "train.sh", None)))
    task = rng.choice(("sft",) * 6 + ("dpo", "dpo") + ("rm", "kto", "grpo", "seq_cls") * bool(project.config))
    draft = Draft(rng, project, task, rng.choice(("jsonl", "jsonl", "jsonl", "json", "parquet")))
    draft.features = draft.suffix == "parquet" and rng.random() < 0.4
    draft.converse(rng.choice(((1,), (1,), (1, 2), (0, 1, 2), (0,))), 0.3 * (rng.random() < 0.15), (1, 1, 2))
    draft.rows = [{"messages": turns_of(one), "images": one.images, "videos": one.videos} for one in draft.made]
    for row in draft.rows if draft.features else ():
        row["images"] = list(map(embedded, row["images"]))
    for key in ("images", "videos"):
        for row in draft.rows if not any(row[key] for row in draft.rows) else ():
            del row[key]
    draft.config = {"model": project.model} | _TASKS[task] | dict(rng.sample(sorted(_USUAL.items()), 2))
    early, late = rng.choice(((0, 0), (0, 0), (1, 0), (1, 0), (0, 1), (0, 1), (1, 1), (0, 2), (2, 0)))
    draft.slip(drafts.SLIPS + _CONVERSATION_SLIPS, early)
    _write_rows(draft)
    draft.slip(_SLIPS + _CONFIG_SLIPS * bool(project.config), len(project.slips) + late)
    _add_files(draft)
    return project


def _write_rows(draft: Draft) -> None:
    rng, task = draft.rng, draft.method
    form, (asked, answered) = rng.choice(("messages", "messages", "messages", "sharegpt", "pairs")), rng.choice(_NAMES)
    for row, one in zip(draft.rows, draft.made, strict=True):
        meant, turns = one.meant, row.get("messages")
        if task != "sft":
            meant.words += meant.answers[:-1]
            meant.answers = meant.answers[-1:] * (task in ("dpo", "rm", "kto"))
        row |= {"rejected_response": "I can't say."} if task in ("dpo", "rm") else {}
        row |= {"kto": {"label": rng.random() < 0.5}, "seq_cls": {"label": rng.randint(0, 1)}}.get(task, {})
        row |= {"solution": "2"} if task == "grpo" else {}
        if not isinstance(turns, list) or not all("role" in turn and len(turn) == 2 for turn in turns):
            continue
        if task in ("grpo", "seq_cls") and turns[-1]["role"] == "assistant":
            turns.pop()
        if form == "sharegpt":
            names = {"user": "human", "assistant": "gpt"}
            row["conversations"] = [{"from": names.get(t["role"], t["role"]), "value": t["content"]} for t in turns]
            del row["messages"]
        elif form == "pairs" and not draft.project.slips:
            texts = [turn["content"] for turn in row.pop("messages")]
            *history, last = [texts[at : at + 2] for at in range(0, len(texts), 2)]
            row |= dict(zip((asked, answered), last, strict=False)) | ({"history": history} if history else {})
            row |= {"input": ""} if asked == "instruction" else {}


def _add_files(draft: Draft) -> None:
    project, config, rows = draft.project, draft.config, draft.rows
    layout, variables = config.pop("layout", None), config.pop("ENV", {})
    if layout in ("folder", "folder with a test split", "two files"):
        paths = [draft.save(f"data/train{index}", part) for index, part in enumerate((rows[:2], rows[2:]))]
        paths += [draft.save("data/test", draft.rng.choice((rows[:1], [{"other": 1}])))] if "test" in layout else []
        config["dataset"] = paths if layout == "two files" else ["data"]
    else:
        path = draft.save("data/train", rows)
        names = {"misspelt file": path.replace("train", "trian"), "#2": f"{path}#2", "#9": f"{path}#9", "#": f"{path}#"}
        config["dataset"] = [names.get(layout, path)]
        config |= {"val_dataset": [path]} if layout == "val_dataset" else {}
    if not project.config and not any("rejected_response" in row or "rejected_messages" in row for row in rows):
        config.pop("rlhf_type", None)  # without a config, only the columns tell the task
    stage = "rlhf" if "rlhf_type" in config else "sft"
    words = [[f"--{key}", *map(_word, value if isinstance(value, list) else [value])] for key, value in config.items()]
    project.notes["command"] = [stage, *(word for option in words for word in option)]
    if project.config == "train.yaml":
        project.add("train.yaml", yaml.safe_dump(config | ({"ENV": variables} if variables else {})))
        project.notes["command"] = [stage, "train.yaml"]
    elif project.config:
        project.add("train.sh", _script(draft, stage, words, variables, layout))
    else:
        limit = ["--max-length", str(config["max_length"])] if "max_length" in config else []
        project.arguments = [*config["dataset"], "--model", project.model, "--trainer", "swift", *limit]
        project.environment = variables


def _word(value) -> str:
    return json.dumps(value) if isinstance(value, dict | bool) else str(value)


def _script(draft: Draft, stage: str, words: list[list[str]], variables: dict, layout: str | None) -> str:
    rng, lines = draft.rng, ["#!/bin/bash", "# One card is enough.", "set -e"]
    options = [shlex.join(option) for option in words]
    if rng.random() < 0.5:
        lines.append(f"MODEL={draft.project.model}")
        options[0] = f"--model {rng.choice(('$MODEL', '${MODEL}', chr(34) + '$MODEL' + chr(34)))}"
    settings = [f"{name}={value}" for name, value in (variables | {"CUDA_VISIBLE_DEVICES": "0"}).items()]
    is_exported = rng.random() < 0.5
    lines += [f"export {one}" for one in settings] if is_exported else []
    parts = [*([] if is_exported else settings), f"swift {stage}", *(f"    {option}" for option in options)]
    ends = {"space after a backslash": " \\ \n", "lost backslash": "\n", "comment between": " \\\n    # --x 1 \\\n"}
    text = " \\\n".join(parts[:-1]) + ends.get(layout, " \\\n") + parts[-1]
    return "\n".join([*lines, text, ""])


# Slips in conversations, beside those that fit any trainer.


def lost_marker(draft: Draft) -> None:
    turn = draft.pick(with_image=True)[0]["messages"][0]
    turn["content"] = turn["content"].replace("<image>", "", 1)


def odd_content(draft: Draft) -> str:
    row, one = draft.pick()
    how = draft.rng.choice(("null", "number", "empty"))
    row["messages"][-1]["content"] = {"number": 2, "empty": ""}.get(how)
    one.meant.answers.pop()
    one.meant.is_spoiled = one.meant.is_split = True
    return f"{how} answer"


def typed_parts(draft: Draft) -> str:
    key = draft.rng.choice(("bare", "image", "image", "url", "path", "image_url", "source"))
    keeps = key == "bare" or draft.rng.random() < 0.2
    needs(not draft.features and all("videos" not in row for row in draft.rows))
    needs(all(row.get("images", []) == one.images for row, one in zip(draft.rows, draft.made, strict=True)))
    needs(all(str(row).count("<image>") == len(row.get("images", ())) for row in draft.rows))
    for row, one in zip(draft.rows, draft.made, strict=True):
        forms = {"image_url": lambda path: {"type": key, key: {"url": path}}, "bare": lambda _: {}}
        forms["source"] = lambda path: {key: {"type": "url", "url": path}}
        sources = list(map(forms.get(key, lambda path: {key: path}), one.images))
        for turn in row["messages"]:
            turn["content"] = parts_of(turn["content"], image=sources)
        row.pop("images", None) if not keeps else None
    return f"typed parts with {key}{', and the column' * keeps}"


def loss_turned_off(draft: Draft) -> str:
    needs(draft.method == "sft")
    (row, one), key = draft.pick(), draft.rng.choice(("loss", "loss", "loss_scale"))
    row["messages"][1][key] = False if key == "loss" else 0
    if len(one.meant.answers) > 1:
        one.meant.words.append(one.meant.answers.pop(0))
    return f"{key} off"


def answer_first(draft: Draft) -> None:
    draft.pick()[0]["messages"].insert(0, {"role": "assistant", "content": "Ask me."})


_CONVERSATION_SLIPS = [lost_marker, odd_content, typed_parts, typed_parts, typed_parts, loss_turned_off, answer_first]


# Slips in columns and in the config.


def renamed_column(draft: Draft) -> str:
    old = draft.rng.choice(list(draft.rows[0]))
    usual = {"images": "image_path", "rejected_response": "rejected", "query": "prompt", "response": "completion"}
    new = draft.rng.choice((old.title(), old.upper(), usual.get(old, f"my_{old}"), "text", "caption"))
    needs(all(new not in row for row in draft.rows))
    for row in draft.some():
        row |= {new: row.pop(old)} if old in row else {}
    is_mapped = bool(draft.project.config) and draft.rng.random() < 0.4
    draft.config |= {"columns": {new: old}} if is_mapped else {}
    return f"{old} as {new}{', mapped' * is_mapped}"


def extra_column(draft: Draft) -> str:
    key = draft.rng.choice(("solution", "answer", "text", "prompt", "content", "target", "input", "rejected_response"))
    needs(all(key not in row for row in draft.rows))
    for row in draft.some():
        row[key] = "Beside the point."
    return f"an extra {key}"


def system_prompt(draft: Draft) -> str:
    keys = draft.rng.choice((("system_prompt",), ("System",), ("system_prompt", "system")))
    needs(all(key not in row for row in draft.rows for key in keys))
    row, one = draft.pick()
    row |= dict.fromkeys(keys, f"Be brief. {drafts.meant_word(draft, one)}" + " Really." * draft.rng.choice((0, 300)))
    return f"system in {keys}"


def odd_rejected(draft: Draft) -> str:
    row, how = draft.pick()[0], draft.rng.choice(("the same", "null", "turns", "messages", "chosen"))
    needs("rejected_response" in row and all(isinstance(row["messages"][-1]["content"], str) for row in draft.rows))
    for one in draft.rows if how in ("turns", "messages", "chosen") else ():
        other = [{"role": "assistant", "content": one.pop("rejected_response")}]
        one |= {"rejected_response": other} if how == "turns" else {}
        one |= {"rejected_messages": one["messages"][:-1] + other} if how == "messages" else {}
        one |= {"chosen": one["messages"].pop(), "rejected": other[0]} if how == "chosen" else {}
    if how in ("the same", "null"):
        row["rejected_response"] = row["messages"][-1]["content"] if how == "the same" else None
    return f"rejected as {how}"


def odd_label(draft: Draft) -> str:
    label = draft.rng.choice((None, "1", "good", 1, 2))
    for row in draft.some():
        needs("label" in row)
        row["label"] = label
    return f"label {label!r}"


def images_in_another_form(draft: Draft) -> str:
    how = draft.rng.choice(("blank for none", "path objects", "url objects", "tags"))
    needs(not draft.features and all(isinstance(row["images"], list) for row in draft.rows))
    needs(how != "blank for none" or all(len(row["images"]) < 2 for row in draft.rows))
    needs(how != "tags" or all(str(row).count("<image>") == len(row["images"]) for row in draft.rows))
    for row in draft.rows:
        paths = row.pop("images")
        for path in paths if how == "tags" else ():
            row["messages"][0]["content"] = row["messages"][0]["content"].replace("<image>", f"<img>{path}</img>", 1)
        forms = {"blank for none": "".join(paths), "path objects": [{"path": path} for path in paths]}
        row |= {} if how == "tags" else {"images": forms.get(how, [{"url": path} for path in paths])}
    return f"images as {how}"


def other_container(draft: Draft) -> str:
    draft.suffix = draft.rng.choice(("csv", "csv", "arrow", *("jsonl.gz", "ndjson") * bool(draft.project.config)))
    for row in draft.rows if draft.suffix == "csv" and draft.rng.random() < 0.7 else ():
        row |= {key: "".join(row[key]) for key in ("images", "videos") if len(row.get(key) or "..") < 2}
    return f"saved as {draft.suffix}"


def low_limit(draft: Draft) -> None:
    draft.config["max_length"] = draft.rng.choice((32, 64, 96, 128, 192, 512))
    if draft.project.config and draft.rng.random() < 0.5:
        draft.config["truncation_strategy"] = draft.rng.choice(("left", "right"))


def variable(draft: Draft) -> str:
    name, value = draft.rng.choice((
        ("MAX_PIXELS", "6272"), ("MAX_PIXELS", "1003520"), ("IMAGE_MAX_TOKEN_NUM", "16"), ("MIN_PIXELS", "200704"),
        ("FPS_MAX_FRAMES", "4"), ("ROOT_IMAGE_DIR", "images"), ("MAX_PIXELS", "1e6"), ("VIDEO_MAX_PIXELS", "50176"),
    ))  # fmt: skip
    draft.config["ENV"] = {name: value}
    return f"{name}={value}"


def layout(draft: Draft) -> str:
    names = ("folder", "folder with a test split", "two files", "misspelt file", "#2", "#9", "#", "val_dataset")
    names += ("space after a backslash", "lost backslash", "comment between") * (draft.project.config == "train.sh")
    draft.config["layout"] = name = draft.rng.choice(names)
    for one in draft.made if name == "#2" else ():
        one.meant.is_optional = True
    return name


def other_task(draft: Draft) -> str:
    task = draft.rng.choice([name for name in _TASKS if name != draft.method])
    draft.config = {key: value for key, value in draft.config.items() if key not in _TASKS[draft.method]} | _TASKS[task]
    for one in draft.made:
        one.meant.is_spoiled = one.meant.is_split = True
    return f"task {task}"


def option(draft: Draft) -> str:
    options = draft.rng.choice((
        {"strict": True}, {"strict": True}, {"lazy_tokenize": False}, {"packing": True}, {"padding_free": True},
        {"split_dataset_ratio": 0.3}, {"split_dataset_ratio": 1}, {"loss_scale": "all"}, {"loss_scale": "last"},
        {"loss_scale": "ignore_empty_think"}, {"template": "qwen2_5"}, {"template": "qwen2.5-vl"}, {"max_pixels": 6272},
        {"system": "Be brief."}, {"system": "prompt.txt"}, {"max_length": "2k"}, {"truncation_strategy": "drop"},
        {"disable_auto_column_mapping": True}, {"columns": {"images": "image"}}, {"dataset_shuffle": False},
    ))  # fmt: skip
    draft.config |= options
    return str(options)


def no_accumulation(draft: Draft) -> None:
    del draft.config["gradient_accumulation_steps"]


def second_dataset(draft: Draft) -> None:
    needs(draft.method == "sft" and "more.jsonl" not in draft.project.files)
    one = conversations.conversation(draft.rng, draft.project, images=0)
    draft.project.add("more.jsonl", json.dumps(dict(zip(("query", "response"), one.exchanges[0], strict=True))))
    draft.config["val_dataset"], one.meant.is_optional = ["more.jsonl"], True


_SLIPS = [
    renamed_column, renamed_column, renamed_column, extra_column, extra_column, system_prompt, odd_rejected,
    odd_rejected, odd_rejected, odd_label, odd_label, images_in_another_form, other_container, low_limit, low_limit,
    variable,
]  # fmt: skip
_CONFIG_SLIPS = [layout, layout, layout, other_task, option, option, option, second_dataset, no_accumulation]
