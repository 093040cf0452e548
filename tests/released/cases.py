"""The command lines that are recorded. They run in the corpus's folder, and write only to `out`."""

import shlex

from released.corpus import CONTAINERS, GRIDLESS, TRAIN_CONFIGS

TRAINERS = ("hf", "qwen-vl-utils", "trl", "llamafactory", "swift", "qwen-vl-finetune", "verl")
_OWN_DATA = {"trl": "typed.jsonl", "llamafactory": "sharegpt.json", "qwen-vl-finetune": "llava.jsonl"}
_CHATS = "messages.jsonl typed.jsonl sharegpt.json dialects.jsonl"
_FEATURES = "Image features and image tokens do not match: tokens: {}, features {}"
_ERRORS = {
    "off-by-one": _FEATURES.format(7, 6),
    "batch": _FEATURES.format(1001, 1000),
    "cut": _FEATURES.format(100, 117),
    "video": "Video features and video tokens do not match: tokens: 17, features 16",
    "truncated": "Mismatch in `image` token count between text and `input_ids`. Got ids=[99] and text=[108].",
    "positions": "shape mismatch: value of shape [3, 40] cannot be broadcast to indexing result of shape [3, 41]",
    "mask": "The shape of the mask [30] at index 0 does not match the shape of the indexed tensor [31] at index 0",
    "markers": "Found total 2 <image> tokens and 1 images",
    "no-numbers": "The number of images does not match the number of <image> tokens",
    "unreadable": "OSError: image file is truncated",
    "nan": "{'loss': nan}",
    "memory": "CUDA out of memory",
    "unknown": "NCCL watchdog timeout",
}


def cases(processors=(), thorough=False):
    """By name, as group/case. `processors` are further Qwen folders in `models`; `thorough` crosses more settings."""
    found = {}

    def add(name, commands, arguments):
        for command in commands.split():
            form = "" if command == "count" or "--format" in arguments else " --format json"
            assert f"{name}.{command}" not in found, name
            found[f"{name}.{command}"] = shlex.split(f"{command} {arguments}{form}")

    _trainers(add, processors, thorough)
    _stored(add, processors)
    _options(add)
    _fixes(add)
    for at, name in enumerate((*GRIDLESS, "glm4v")):
        model = f"-m models/{name}"
        add(f"families/{name}", "scan count", f"stills.jsonl stored-{name}.jsonl {model} --max-length 150")
        add(f"families/{name}", "fix", f"stored-{name}.jsonl {model} --unsafe -o out/fixed.jsonl")
        add(f"families/{name}", "stats", f"sound.jsonl {model}")
        for trainer in TRAINERS[1:] if thorough else [TRAINERS[1 + at % 6]]:
            add(f"families/{name}-{trainer}", "scan", f"stills.jsonl {model} --trainer {trainer} --max-length 150")
    for name in ("no-template", "other-patch", "split-pad"):
        add(f"families/{name}", "scan count", f"sound.jsonl tokens.arrow -m models/{name} --max-length 100")
    add("families/bare-pads", "scan count", "stills.jsonl -m models/bare-pads --max-length 150")
    add("families/no-limits", "scan", "sound.jsonl -m models/llava --max-pixels 9000 --fps 1")
    add("containers/all", "scan count", f"{' '.join(CONTAINERS)} -m models/qwen3 --max-length 150")
    add("containers/folder", "scan", "folder -m qwen3-vl")
    for name in CONTAINERS:
        add(f"containers/{name}", "fix", f"{name} -m models/qwen3 --media-root . --unsafe -o out/{name}")
    for name, error in _ERRORS.items():
        data = "stored-qwen2.5.jsonl more.jsonl -m models/qwen2.5" + " --max-length 150" * (name != "truncated")
        add(f"explain/{name}", "explain", f"{shlex.quote(error)} {data}")
    add("explain/no-data", "explain", shlex.quote(_ERRORS["cut"]))
    add("explain/config", "explain", f"'{_ERRORS['cut']}' --train-config configs/lf.yaml -m models/qwen3")
    for form in ("text", "sarif", "github", "junit") if thorough else ():
        add(f"forms/{form}", "scan", f"rows.json tokens.parquet -m models/qwen3 --max-length 150 --format {form}")
    if thorough:
        add("forms/text", "stats", "more.jsonl -m models/qwen3 --format text")
        add("forms/html", "scan", "rows.json tokens.parquet -m models/qwen3 --max-length 150 --format html")
        bulk = f"bulk.jsonl -m models/{max(processors, default='qwen3')} --max-length 1024"
        add("bulk/hf", "scan", f"{bulk} -j 1")
        add("bulk/swift", "scan", f"{bulk} --trainer swift -j 2")
        add("bulk/llamafactory", "count", f"{bulk} --trainer llamafactory -j 2")
    return found


def _trainers(add, processors, thorough):
    for trainer in TRAINERS:
        own, flags = _OWN_DATA.get(trainer, "more.jsonl"), f"--trainer {trainer}"
        name = f"trainer-{trainer}"
        every = f"{_CHATS} llava.jsonl" if trainer == "qwen-vl-finetune" else _CHATS
        add(f"{name}/qwen3", "scan count", f"{every} -m models/qwen3 {flags} --max-length 200")
        add(f"{name}/qwen2.5", "scan count", f"{own} prompts.jsonl -m models/qwen2.5 {flags} --max-length 120")
        add(
            f"{name}/thinking",
            "scan count" if thorough or trainer in ("hf", "trl") else "scan",
            f"{own} -m models/thinking {flags} --max-length 160",
        )
        add(f"{name}/defaults", "scan", f"{own} alike.jsonl media.jsonl -m models/qwen2 {flags}")
        add(f"{name}/preset", "scan", f"{own} -m qwen2.5-vl {flags} --max-length 400")
        add(f"{name}/no-model", "scan", f"{own} {flags}")
        add(f"{name}/no-media", "scan", f"{own} -m models/qwen3 {flags} --no-media --max-length 120")
        add(f"{name}/lengths", "stats", f"{own} -m models/qwen3 {flags}")
        pixels = "--min-pixels 9000 --max-pixels 40000 --video-max-pixels 30000 --fps 1 --max-frames 4"
        versions = (("qwen3", "4.57"), ("qwen2.5", "5.6"))
        for (model, version), command in zip(versions, ("scan count", "count"), strict=True):
            arguments = f"videos.jsonl sound.jsonl -m models/{model} {flags} {pixels} --transformers {version}"
            add(f"{name}/pixels-{model}", "scan count" if thorough else command, arguments)
        for at, command in enumerate(("count", "scan") if processors else ()):
            model = list(processors)[(TRAINERS.index(trainer) - at) % len(processors)]  # in turn: they load slowly
            add(f"{name}/{model}", command, f"{own} prompts.jsonl -m models/{model} {flags} --max-length 400")
    for name, (model, _) in TRAIN_CONFIGS.items():
        group, config = f"config-{name.split('-')[0]}", f"--train-config configs/{name}.yaml"
        add(f"{group}/{name}", "scan count", f"{config} -m models/{model}")
        if processors and name in ("lf", "swift-right", "trl"):
            add(f"{group}/{name}-{max(processors)}", "scan", f"{config} -m models/{max(processors)}")
    add("config-lf/own-model", "scan stats", "--train-config configs/own-model.yaml")
    add("config-lf/flags-win", "scan", "--train-config configs/own-model.yaml --max-length 60 --max-pixels 5000")
    add("config-trl/old", "scan", "--train-config configs/trl-assistant.yaml -m models/qwen3 --transformers 5.6")


def _stored(add, processors):
    models = {"qwen2.5": "models/qwen2.5", "qwen3": "models/qwen3", "qwen2.5-vl": "qwen2.5-vl", "qwen3-vl": "qwen3-vl"}
    runs = [(name, name, model) for name, model in models.items()]
    runs += [(name, "qwen3-vl", f"models/{name}") for name in processors if "qwen3" in name]
    for name, line, model in runs:
        data = f"stored-{line}.jsonl -m {model}"
        add(f"stored/{name}", "scan" if name in processors else "scan count stats", f"{data} --max-length 80")
        add(f"stored/{name}-no-media", "scan", f"{data} --no-media")
        add(f"stored/{name}-safe", "fix", f"{data} -o out/fixed.jsonl")
        add(f"stored/{name}-unsafe", "fix", f"{data} -o out/fixed.jsonl --unsafe")
    for line in ("qwen2.5-vl", "qwen3-vl"):
        add(f"stored/{line}-guessed", "scan count", f"stored-{line}.jsonl")
        add(f"stored/{line}-guessed", "fix", f"stored-{line}.jsonl --unsafe -o out/fixed.jsonl")
    for trainer in TRAINERS[1:]:
        add(f"stored/{trainer}", "scan", f"stored-qwen3.jsonl -m models/qwen3 --trainer {trainer} --max-length 60")
    add("stored/other-model", "scan", "stored-qwen2.5-vl.jsonl -m qwen3-vl")
    for name in ("small", "large"):
        add(f"stored/cached-{name}", "scan", f"cached-{name}.jsonl -m qwen2.5-vl")
    add("stored/cached-trainer", "scan", "cached-small.jsonl -m qwen2.5-vl --trainer llamafactory")


def _options(add):
    model = "-m models/qwen3"
    add("options/malformed", "scan count stats", f"malformed.jsonl {model}")
    add("options/columns", "scan count", f"renamed.jsonl {model} --columns dialog=messages,photo=images")
    add("options/preset", "count stats", "more.jsonl -m qwen2-vl")
    add("options/no-media", "count stats", f"more.jsonl {model} --no-media")
    add("options/alike", "count stats", f"alike.jsonl {model} --max-length 100")
    scans = {
        "alike": f"alike.jsonl {model} --max-length 100",
        "alike-preset": "alike.jsonl -m qwen3-vl --max-length 300",
        "no-columns": f"renamed.jsonl {model}",
        "select": f"more.jsonl {model} --max-length 100 --select over-length,marker-count",
        "ignore": f"more.jsonl {model} --max-length 100 --ignore truncated-media,missing-media --ignore marker-count",
        "decode": f"media.jsonl videos.jsonl {model} --decode",
        "moved": f"moved.jsonl {model}",
        "media-root": f"moved.jsonl {model} --media-root media",
        "row-bytes": f"more.jsonl {model} --max-row-bytes 500",
        "idle-limits": "videos.jsonl -m models/qwen2.5 --max-frames 4 --max-pixels 9000 --transformers 4.57",
        "frame-limit": f"videos.jsonl {model} --trainer qwen-vl-utils --video-max-pixels 9000000",
        "passes": f"sound.jsonl {model}",
        "strict": f"sound.jsonl {model} --strict",
        "fail-on": f"sound.jsonl {model} --max-length 100 --select over-length --fail-on warning",
        "rate-met": f"alike.jsonl {model} --max-error-rate 50%",
        "rate-missed": f"more.jsonl {model} --max-error-rate 0.01",
        "glob": f"'rows.[ct]sv' {model}",
        "not-data": f"package.json sound.jsonl {model}",
        "skip": f"package.json sound.jsonl {model} --skip-non-datasets",
        "nothing": f"nothing.jsonl {model}",
        "cut": f"cut.json {model}",
        "absent": "absent.jsonl",
        "bad-rule": "sound.jsonl --select no-such-rule",
        "bad-model": "sound.jsonl -m no-such-model",
        "over-input": "sound.jsonl -o sound.jsonl",
        "toml": "messages.jsonl sharegpt.json typed.jsonl package.json --config settings.toml",
        "toml-train-config": "--config project/vllint.toml",
        "pyproject": "package/data.jsonl",
        "isolated": "package/data.jsonl --isolated",
    }
    for trainer in ("hf", "llamafactory", "swift", "trl"):
        files = "schema.jsonl numbers.jsonl bom.jsonl bom.json utf16.jsonl malformed.jsonl"
        scans[f"loading-{trainer}"] = f"{files} {model} --trainer {trainer}"
    for name, arguments in scans.items():
        add(f"options/{name}", "scan", arguments)


def _fixes(add):
    model, out = "-m models/qwen3", "-o out/fixed.jsonl"
    aside = "--quarantine out/bad.jsonl --max-quarantine 100%"
    fixes = {
        "safe": f"more.jsonl {model} {out}",
        "media": f"media.jsonl {model} {out}",
        "moved": f"moved.jsonl {model} {out}",
        "several": f"typed.jsonl dialects.jsonl sharegpt.json alike.jsonl {model} --unsafe -o out/fixed",
        "quarantine": f"more.jsonl {model} --max-length 200 --unsafe {out} {aside} --report out/report.json",
        "quarantine-stored": f"stored-qwen3.jsonl {model} {out} {aside}",
        "quarantine-malformed": f"malformed.jsonl {model} {out} {aside}",
        "quarantine-array": f"rows.json {model} -o out/fixed.json --quarantine out/bad.json --max-quarantine 100",
        "quarantine-table": f"embedded.parquet {model} -o out/a.parquet {aside.replace('jsonl', 'parquet')}",
        "quarantine-refused": f"more.jsonl {model} {out} --quarantine out/bad.jsonl --max-quarantine 1%",
        "quarantine-setting": f"cached-small.jsonl -m qwen2.5-vl {out} {aside}",
        "in-place": f"out/more.jsonl {model} --media-root . --in-place --unsafe",
        "diff": f"more.jsonl stored-qwen3.jsonl {model} --diff --unsafe --report out/report.json",
        "diff-safe": f"tokens.parquet {model} --diff --report out/report.json",
        "columns": f"renamed.jsonl {model} --columns dialog=messages,photo=images --unsafe {out}",
        "select": f"more.jsonl {model} --select marker-count --unsafe {out}",
        "encoding": f"bom.jsonl utf16.jsonl {model} -o out/fixed",
        "config": f"--train-config configs/own-model.yaml --unsafe {out}",
        "no-destination": f"more.jsonl {model}",
    }
    for trainer in TRAINERS:
        fixes[trainer] = f"{_OWN_DATA.get(trainer, 'messages.jsonl')} {model} --trainer {trainer} --unsafe -o out/fixed"
    for name, arguments in fixes.items():
        add(f"fix/{name}", "fix", arguments)
