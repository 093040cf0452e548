"""Write the corpus: media, models, datasets and configs. The same seed gives the same rows on any machine."""

import csv
import gzip
import io
import json
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from released import chats, models, stored
from released.chats import PATHS, Chats, png, turn
from support.media import exif, image_bytes, write_image, write_video

ROWS, SEED = 60, 0
GRIDLESS = ("llava", "llava-next", "onevision", "gemma3", "idefics3", "internvl", "pixtral")
CONTAINERS = (
    "rows.json", "rows.jsonl.gz", "rows.json.zst", "rows.csv", "rows.tsv",
    "rows.tar", "rows.parquet", "rows.arrow", "rows.feather", "saved", "embedded.parquet", "pairs.tar",
    "tokens.parquet", "tokens.arrow", "wrapped.json",
)  # fmt: skip
TOML = """
model = "models/qwen3"
engine = "fast"
trainer = "hf"
transformers = "5.27"
max-length = 150
min-pixels = 4096
max_pixels = 50000
video-max-pixels = 60000
fps = 1.5
max-frames = 6
media-root = "."
columns = { dialog = "messages" }
decode = false
no-media = false
allow-remote = false
trust-remote-code = false
skip-non-datasets = true
max-row-bytes = 4000
ignore = ["box-range"]
format = "json"
show-all = true
quiet = true
fail-on = "warning"
max-error-rate = "1%"
strict = false
jobs = 1
executor = "local"
exclude = ["typed.jsonl"]

[per-file-ignores]
"messages.jsonl" = ["over-length"]

[[overrides]]
paths = ["sharegpt.json"]
trainer = "llamafactory"
select = ["turn-order", "marker-count", "truncated-media"]
"""


def lines(rows):
    """Non-ASCII text is escaped in every other row, and wherever UTF-8 can't hold it."""
    return b"".join(
        (row if isinstance(row, bytes) else json.dumps(row, ensure_ascii=at % 2 == 0).encode(errors="backslashreplace"))
        + b"\n"
        for at, row in enumerate(rows)
    )


def array(rows):
    return json.dumps(rows, indent=1, ensure_ascii=False).encode(errors="backslashreplace")


def write(folder, rows=ROWS, seed=SEED):
    write_media(folder / "media")
    for name in models.MODELS:
        models.write_model(name, folder / "models" / name)
    for name, content in (_datasets(rows, seed) | _containers(rows, seed) | _configs()).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def write_media(folder):
    folder.mkdir(parents=True)
    for path in PATHS:
        write_image(folder, path.removeprefix("media/"))
    for path, shape in chats.VIDEOS.items():
        write_video(folder.parent / path, *shape)
    write_video(folder / "one-frame.mp4", 1)
    files = {
        "empty.jpg": b"",
        "page.jpg": b"<html>404</html>",
        "pointer.png": b"version https://git-lfs.github.com/spec/v1\n",
        "half.png": png(200, 200)[:900],
        "half.jpg": image_bytes(200, 200, "JPEG")[:1500],
        "half.mp4": (folder / "clip.mp4").read_bytes()[:300],
        "banner.png": png(6000, 28),
        "thread.png": png(1, 700),
        "bomb.png": png(8, 8, declared=(20_000, 20_000)),
        "turned.jpg": image_bytes(120, 60, "JPEG", exif=exif(6)),
        "still.gif": image_bytes(50, 70, "GIF"),
        "old.bmp": image_bytes(50, 70, "BMP"),
        "猫.png": png(60, 60),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _datasets(count, seed):
    def chance(name):
        return random.Random(f"{seed} {name}")

    def source(name, **options):
        return Chats(chance(name), **options)

    def asking(path):
        return {"messages": [turn("user", "<image>What?"), turn("assistant", "A cat.")], "images": [path]}

    any_, plain = source("chats"), source("plain", videos=False, awkward=False)
    still = source("still", videos=False)
    # Rows of one shape, with a few faults in their text alone.
    alike = [{"id": at} | plain.sound("i", 1) for at in range(count)]
    for row in alike[5::7]:
        row["messages"][-1]["content"] += plain.pick((*chats.INTRUDERS, *chats.BOXES, "<image>", " the cat" * 200))
    good = asking(PATHS[0])
    files = {
        "messages.jsonl": any_.mixed(count),
        "more.jsonl": any_.mixed(count),
        "typed.jsonl": [any_.typed(row) for row in any_.mixed(count)],
        "llava.jsonl": [any_.sharegpt(row, singular=True) for row in any_.mixed(count)],
        "dialects.jsonl": any_.dialects(count),
        "alpaca.jsonl": any_.dialects(count // 3, ("alpaca",)),
        "ranking.jsonl": any_.dialects(count // 3, ("ranking",)),
        "prompts.jsonl": any_.dialects(count // 2, ("rl", "completion", "preference")),
        "stills.jsonl": [*still.mixed(count), *map(still.typed, still.mixed(count // 4)), *still.dialects(count // 4)],
        "alike.jsonl": alike,
        "sound.jsonl": [plain.sound() for _ in range(count // 3)],
        "videos.jsonl": [
            any_.typed(row) if at % 2 else row
            for at in range(count // 3)
            for row in [any_.sound("v") | {"videos": [[*chats.VIDEOS, *chats.ODD_VIDEOS][at % 9]]}]
        ],
        "media.jsonl": [*map(asking, PATHS + chats.ODD_IMAGES)],
        "malformed.jsonl": [good, *chats.MALFORMED, good],
        "renamed.jsonl": [{"dialog": row["messages"], "photo": row.get("images")} for row in still.mixed(count // 3)],
        "moved.jsonl": [asking(path.removeprefix("media/")) for path in PATHS],
        "schema.jsonl": [good | {"id": 1, "meta": {"a": 1}}, good | {"id": "b", "meta": [1]}, good | {"id": 1.5}],
        "numbers.jsonl": [good | {"id": 2**60 + 1, "at": "2020-01-02"}, good | {"id": 0.5, "at": "2020-01-03"}],
        "nothing.jsonl": [{"colour": "red"}],
    }
    if count > ROWS:  # enough text for the workers and the quicker tokenizer to be used
        files["bulk.jsonl"] = rows = any_.mixed(10 * count)
        for row in rows:
            for one in row["messages"][-2:]:
                one["content"] = any_.text(any_.pick((20, 60, 150, 600))) + (one["content"] or "")
    for name, line in stored.LINES.items():
        files[f"stored-{name}.jsonl"] = stored.Stored(chance(name), line).mixed(count)
    for name in GRIDLESS:
        files[f"stored-{name}.jsonl"] = stored.gridless(chance(name), name, count // 2)
    for name, changes in (("small", {"most": 50_176}), ("large", {"least": 200_704})):
        maker = stored.Stored(chance(name), stored.LINES["qwen2.5-vl"]._replace(**changes))
        paths = PATHS[7:] if name == "small" else PATHS[:6]
        files[f"cached-{name}.jsonl"] = [maker.row(paths=[paths[at % len(paths)]]) for at in range(7)]
    return {name: lines(rows) for name, rows in files.items()} | {
        "sharegpt.json": array([any_.sharegpt(row) for row in any_.mixed(count)]),
        "bom.jsonl": b"\xef\xbb\xbf" + lines([good, good]).replace(b"\n", b"\r\n"),
        "bom.json": b"\xef\xbb\xbf" + array([good]),
        "utf16.jsonl": b"\xff\xfe" + lines([good, good]).decode().encode("utf-16-le"),
        "cut.json": array([good] * 3)[:-40],
        "folder/a.jsonl": lines([good, {"messages": good["messages"]}]),
        "folder/b.json": array([{"image": PATHS[0], "dialog": good["messages"]}, good]),
        "folder/notes.json": b'{"text": "Not a dataset."}',
        "package.json": b'{"name": "site", "version": "1.0.0"}',
    }


def _table(rows):
    rows = [dict.fromkeys(key for row in rows for key in row) | row for row in rows]
    turns = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))  # older pyarrow would sort these
    inferred = pa.Table.from_pylist(rows).schema
    schema = pa.schema(field.with_type(turns) if field.name == "messages" else field for field in inferred)
    return pa.Table.from_pylist(rows, schema)


def _arrow(rows, new=pa.ipc.new_stream):
    sink, table = io.BytesIO(), _table(rows)
    with new(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=max(len(rows) // 3, 1))
    return sink.getvalue()


def _parquet(rows):
    sink = io.BytesIO()
    pq.write_table(_table(rows), sink, row_group_size=max(len(rows) // 3, 1))
    return sink.getvalue()


def _csv(rows, delimiter):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), delimiter=delimiter)
    writer.writeheader()
    writer.writerows({key: json.dumps(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _tar(files):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return sink.getvalue()


def _containers(count, seed):
    """Only faults that leave each column one type, as a table needs."""
    chance, count = random.Random(f"{seed} containers"), count // 4
    source = Chats(chance, videos=False)
    faults = (0, 1, 2, 4, 7, 9, 12, 16, 18, 20)
    rows = [
        {"id": at, "images": []} | (source.variant(faults[at // 2 % 10]) if at % 2 else source.sound())
        for at in range(count)
    ]

    def picture():
        whole = png(chance.randint(20, 200), chance.randint(20, 200))
        return chance.choice((*[whole] * 6, whole[:60], png(3000, 10)))

    embedded = [row | {"images": [{"bytes": picture(), "path": None} for _ in row["images"]]} for row in rows]
    maker = stored.Stored(chance, stored.LINES["qwen3"])
    tokens = [maker.variant((0, 24, 1, 4, 9, 10, 32, 45)[at % 8]) for at in range(count)]
    pairs = [
        (f"{at:06}.{suffix}", content)
        for at in range(count)
        for suffix, content in (("png", picture()), ("txt", source.text().encode()))
    ]
    state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}], "_fingerprint": "0" * 16, "_split": None}
    return {
        "rows.json": array(rows),
        "wrapped.json": array({"version": 1, "data": rows}),
        "rows.jsonl.gz": gzip.compress(lines(rows)),
        "rows.json.zst": pa.compress(array(rows), "zstd", asbytes=True),
        "rows.csv": _csv(rows, ","),
        "rows.tsv": _csv(rows, "\t"),
        "rows.tar": _tar((f"{row['id']:06}.json", json.dumps(row).encode()) for row in rows),
        "pairs.tar": _tar(pairs),
        "rows.parquet": _parquet(rows),
        "embedded.parquet": _parquet(embedded),
        "tokens.parquet": _parquet(tokens),
        "rows.arrow": _arrow(rows),
        "tokens.arrow": _arrow(tokens),
        "rows.feather": _arrow(rows, pa.ipc.new_file),
        "saved/data-00000-of-00001.arrow": _arrow(tokens),
        "saved/state.json": json.dumps(state).encode(),
        "saved/dataset_info.json": b"{}",
    }


_MEDIA = {"images": "images", "videos": "videos"}
_TAGS = {
    "role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant",
    "system_tag": "system", "observation_tag": "tool", "function_tag": "function_call",
}  # fmt: skip
_TURNS = {"messages": "messages", "tools": "tools", "system": "system"} | _MEDIA
_SHAREGPT = _TURNS | {"messages": "conversations"}
_ALPACA = {"prompt": "instruction", "query": "input", "response": "output", "history": "history"} | _MEDIA
DATASET_INFO = {
    "sharegpt": {"file_name": "sharegpt.json", "formatting": "sharegpt", "columns": _SHAREGPT},
    "tagged": {"file_name": "messages.jsonl", "formatting": "sharegpt", "columns": _TURNS, "tags": _TAGS},
    "openai": {"file_name": "more.jsonl", "formatting": "openai", "columns": _TURNS, "tags": _TAGS},
    "alpaca": {"file_name": "alpaca.jsonl", "columns": _ALPACA},
    "ranking": {"file_name": "ranking.jsonl", "formatting": "sharegpt", "ranking": True,
                "columns": _SHAREGPT | {"chosen": "chosen", "rejected": "rejected"}},
    "renamed": {"file_name": "renamed.jsonl", "formatting": "sharegpt", "tags": _TAGS,
                "columns": {"messages": "dialog", "images": "photo"}},
    "unmapped": {"file_name": "alpaca.jsonl", "columns": {"prompt": "instruction", "response": "output"}},
    "untagged": {"file_name": "sound.jsonl", "formatting": "sharegpt", "columns": _TURNS},
    "misformatted": {"file_name": "videos.jsonl"},
    "remote": {"hf_hub_url": "some/data"},
}  # fmt: skip
_LF = {"stage": "sft", "dataset_dir": ".", "template": "qwen3_vl", "cutoff_len": 200, "dataset": "sharegpt,tagged"}
_SWIFT = {"train_type": "lora", "max_length": 200, "dataset": ["more.jsonl"]}
_TRL = {"max_length": 200, "datasets": [{"path": "json", "data_files": ["typed.jsonl", "prompts.jsonl"]}]}
_RL = {"train_files": ["prompts.jsonl"], "max_prompt_length": 150}
_SFT = {"train_files": "typed.jsonl", "max_length": 200}
# By name: the model, and the config. The model is given as a flag, so that any can take its place.
TRAIN_CONFIGS = {
    "lf": ("qwen3", _LF | {"dataset": "sharegpt,tagged,alpaca,renamed"}),
    "lf-qwen2": ("qwen2.5", _LF | {"template": "qwen2_vl", "image_max_pixels": 30_000, "video_maxlen": 4}),
    "lf-nothink": ("qwen3", _LF | {"template": "qwen3_vl_nothink", "enable_thinking": True, "dataset": "sharegpt"}),
    "lf-mask-history": ("qwen3", _LF | {"mask_history": True, "default_system": "Be brief. "}),
    "lf-keep-thoughts": ("thinking", _LF | {"mask_history": True, "preserve_thinking": True, "dataset": "tagged"}),
    "lf-on-prompt": ("qwen3", _LF | {"train_on_prompt": True, "enable_thinking": False, "cutoff_len": 90}),
    "lf-openai": ("qwen3", _LF | {"dataset": "openai", "video_fps": 1, "image_max_pixels": 10**8}),
    "lf-dpo": ("qwen2.5", _LF | {"stage": "dpo", "dataset": "ranking", "packing": True}),
    "lf-wrong": ("qwen3", _LF | {"dataset": "unmapped,untagged,misformatted,remote,unlisted", "template": "llava"}),
    "lf-cache": ("qwen3", _LF | {"tokenized_path": "saved", "cutoff_len": 20}),
    "swift": ("qwen3", _SWIFT | {"dataset": ["more.jsonl#5", "sharegpt.json", "some/data"], "system": "Be brief."}),
    "swift-left": ("qwen2.5", _SWIFT | {"truncation_strategy": "left", "loss_scale": "last_round"}),
    "swift-right": ("qwen3", _SWIFT | {"truncation_strategy": "right", "max_length": 90, "max_pixels": 9000}),
    "swift-all": ("qwen2.5", _SWIFT | {"truncation_strategy": "right", "loss_scale": "all", "packing": True}),
    "swift-strict": ("qwen2.5", _SWIFT | {"strict": True, "ENV": {"MAX_PIXELS": "20000", "VIDEO_MAX_PIXELS": 9000}}),
    "swift-columns": ("qwen3", _SWIFT | {
        "dataset": ["renamed.jsonl", "videos.jsonl"], "columns": {"dialog": "messages", "photo": "images"},
        "truncation_strategy": "split", "model_kwargs": {"image_max_token_num": 16, "fps_max_frames": 4},
    }),
    "trl": ("qwen3", _TRL),
    "trl-assistant": ("qwen2.5", _TRL | {"assistant_only_loss": True, "completion_only_loss": False, "max_length": 90}),
    "trl-unlimited": ("thinking", {"dataset_name": "typed.jsonl", "max_length": None, "packing": True}),
    "verl-rl": ("qwen2.5", {"data": _RL}),
    "verl-filter": ("qwen3", {"data": _RL | {"filter_overlong_prompts": True, "image_patch_size": 14}}),
    "verl-sft": ("qwen3", {"data": _SFT}),
    "verl-left": ("qwen2.5", {"data": _SFT | {"truncation": "left", "pad_mode": "right"}}),
    "verl-no-padding": ("qwen2.5", {"data": _SFT | {"truncation": "left", "pad_mode": "no_padding"}}),
}  # fmt: skip


def _configs():
    configs = {f"configs/{name}.yaml": config for name, (_, config) in TRAIN_CONFIGS.items()}
    configs["configs/own-model.yaml"] = _LF | {"model_name_or_path": "models/qwen3", "dataset": "alpaca"}
    files = {
        name: json.dumps(value).encode() for name, value in (configs | {"dataset_info.json": DATASET_INFO}).items()
    }
    return files | {
        "settings.toml": TOML.encode(),
        "project/vllint.toml": b'train-config = "../configs/own-model.yaml"\noutput = "../out/report.json"\n',
        "package/pyproject.toml": b'[tool.vllint]\nmodel = "qwen2-vl"\nmedia-root = ".."\nmax-length = 5\n',
        "package/data.jsonl": lines([{"image": PATHS[6], "caption": "A cat."}]),
    }
