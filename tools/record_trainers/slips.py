"""Small projects for Unsloth, Axolotl and EasyR1, each with one slip (an ordinary mistake) or none.

Each row is meant to train with all the media that it names, and has the word ANSWER once in each answer.
slip_outcomes.py records what the real trainers make of them.
"""

import io
import json
from pathlib import Path
from typing import NamedTuple

ANSWER = "zebra"
PHOTO, SMALL, LARGE, CLIP = "333x500.jpg", "126x98.jpg", "1400x933.jpg", "a.mp4"
MEDIA = (PHOTO, SMALL, LARGE, CLIP, "90x60.bmp")  # cases.write_media writes them
UNSET = object()


class Project(NamedTuple):
    """A dataset's rows, and how its config and files differ from the usual ones."""

    rows: list
    changes: dict = {}  # noqa: RUF012  to the usual config, by dotted key; for Unsloth, its arguments
    file: str = "train.jsonl"
    family: str = "qwen2.5-vl"
    others: dict = {}  # noqa: RUF012  files, with their text


def text(words):
    return {"type": "text", "text": words}


def image(name=PHOTO, key="image"):
    return {"type": "image", key: name}


def turns(question, answer=f"A {ANSWER}."):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def chat(*parts, **columns):
    return {"messages": turns([*parts, text("What is it?")], [text(f"A {ANSWER}.")]), **columns}


def plain(question, **columns):
    return {"messages": turns(question), **columns}


def sharegpt(question, key="conversations", **columns):
    return {key: [{"from": "human", "value": question}, {"from": "gpt", "value": f"A {ANSWER}."}], **columns}


def embedded_image():
    from PIL import Image

    Image.new("RGB", (64, 48)).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": PHOTO}


BARE, VIDEO = {"type": "image"}, {"type": "video", "video": CLIP}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "zoom", "arguments": {"by": 2}}}]}
CHATS = {
    "named image": [chat(image())],
    "two named images": [chat(image(), image(SMALL))],
    "image under path": [chat(image(key="path"))],
    "image under url": [chat(image(key="url"))],
    "image_url part": [chat({"type": "image_url", "image_url": {"url": PHOTO}})],
    "image part with the key image_url": [chat(image(key="image_url"))],
    "part with no type": [chat({"image": PHOTO})],
    "text under value": [{"messages": turns([image()], [{"type": "text", "value": ANSWER}])}],
    "listed image": [chat(BARE, images=[PHOTO])],
    "listed BMP": [chat(BARE, images=["90x60.bmp"])],
    "named BMP": [chat(image("90x60.bmp"))],
    "two listed images": [chat(BARE, BARE, images=[PHOTO, SMALL])],
    "listed image with no part": [chat(images=[PHOTO])],
    "part with no image": [chat(BARE)],
    "images as a string": [chat(BARE, images=PHOTO)],
    "image column": [chat(BARE, image=PHOTO)],
    "image column as a list": [chat(BARE, image=[PHOTO])],
    "image column and no part": [chat(image=PHOTO)],
    "misnamed column": [chat(photo=PHOTO)],
    "named image and empty column": [chat(image(), images=[])],
    "text row with an empty column": [chat(BARE, images=[PHOTO]), chat(images=[])],
    "text row with a null column": [chat(BARE, images=[PHOTO]), chat(images=None)],
    "text row with a null item": [chat(BARE, images=[PHOTO]), chat(images=[None])],
    "text row among others": [chat(image()), chat()],
    "marker": [plain("<image>What is it?", images=[PHOTO])],
    "strings with no marker": [plain("What is it?", images=[PHOTO])],
    "string answer": [{"messages": turns([image(), text("What?")])}],
    "answer after a line break": [{"messages": turns([image(), text("What?")], f"\nA {ANSWER}.")}],
    "ShareGPT": [sharegpt("<image>What is it?", images=[PHOTO])],
    "ShareGPT in messages": [sharegpt("<image>What is it?", "messages", images=[PHOTO])],
    "LLaVA's form": [sharegpt("<image>What is it?", image=PHOTO)],
    "roles in conversations": [{"conversations": chat(image())["messages"]}],
    "misnamed turns": [{"dialog": chat(image())["messages"]}],
    "roles human and gpt": [
        {"messages": [{"role": "human", "content": [image()]}, {"role": "gpt", "content": [text(ANSWER)]}]}
    ],
    "turns as text": [{"messages": json.dumps(chat(image())["messages"])}],
    "question and answer columns": [{"question": "What is it?", "answer": ANSWER, "image": PHOTO}],
    "prompt and completion": [
        {"prompt": chat(image())["messages"][:1], "completion": chat()["messages"][1:]},
    ],
    "plain prompt and completion": [{"prompt": "What is it?", "completion": ANSWER, "images": [PHOTO]}],
    "tool call": [{"messages": [chat(image())["messages"][0], CALL, *chat()["messages"]]}],
    "missing file": [chat(image("gone.jpg"))],
    "named video": [chat(VIDEO)],
    "video and images column": [chat(BARE, VIDEO, images=[PHOTO])],
    "videos column": [chat({"type": "video"}, videos=[CLIP])],
    "videos column and marker": [plain("<video>What is it?", videos=[CLIP])],
    "long row": [{"messages": turns([image(), text("What?")], f"A {ANSWER}. " + "So it is. " * 700)}],
}
OF_BOTH = {name: Project(rows) for name, rows in CHATS.items()} | {
    "named images in Parquet": Project([chat(image()), chat()], file="train.parquet"),
    "bytes in Parquet": Project([chat(BARE, images=[embedded_image()])], file="train.parquet"),
    "listed and named in Parquet": Project(
        [chat(BARE, images=[PHOTO]), chat(image(), images=None)], file="train.parquet"
    ),
    "video under Qwen3-VL": Project([chat(VIDEO)], family="qwen3-vl"),
}

RESPONSES, ONE = {"train_on_responses_only": True}, [chat(image())]
UNSLOTH = OF_BOTH | {
    "large image, resized": Project([chat(image(LARGE))], {"max_seq_length": 512}),
    "large image, not resized": Project([chat(image(LARGE))], {"max_seq_length": 512, "resize": "max"}),
    "responses only": Project(ONE, RESPONSES),
    "responses only, after a line break": Project(CHATS["answer after a line break"], RESPONSES),
    "responses only, long question": Project([chat(image(), text("Look. " * 1500))], RESPONSES),
}

AXOLOTL_CONFIG = {
    "processor_type": "AutoProcessor",
    "skip_prepare_dataset": True,
    "remove_unused_columns": False,
    "sample_packing": False,
    "chat_template": "qwen2_vl",
    "datasets": [{"type": "chat_template"}],
    "sequence_len": 2048,
    "micro_batch_size": 2,
    "learning_rate": 0.0002,
    "optimizer": "adamw_torch",
    "dataset_num_proc": 1,
    "output_dir": "out",
}
FIELD = {"datasets.0.field_messages": "dialog"}
AXOLOTL = OF_BOTH | {
    "field_messages": Project(CHATS["misnamed turns"], FIELD),
    "field_messages with ShareGPT": Project([sharegpt("What is it?", "dialog", images=[PHOTO])], FIELD),
    "field_messages that no row has": Project(ONE, FIELD),
    "field_messages conversations": Project(
        CHATS["roles in conversations"], {"datasets.0.field_messages": "conversations"}
    ),
    "property mappings": Project(
        CHATS["ShareGPT in messages"], {"datasets.0.message_property_mappings": {"role": "from", "content": "value"}}
    ),
    "no processor_type": Project(ONE, {"processor_type": UNSET}),
    "no skip_prepare_dataset": Project([plain("What is it?", images=[PHOTO])], {"skip_prepare_dataset": UNSET}),
    "text pipeline": Project(
        [plain("What?", images=[PHOTO])], {"processor_type": UNSET, "skip_prepare_dataset": UNSET}
    ),
    "remove_unused_columns": Project(ONE, {"remove_unused_columns": True}),
    "remove_unused_columns unset": Project(ONE, {"remove_unused_columns": UNSET}),
    "sample_packing": Project(ONE, {"sample_packing": True}),
    "no chat_template": Project(ONE, {"chat_template": UNSET}),
    "chat_template chatml": Project(ONE, {"chat_template": "chatml"}),
    "chat_template qwen3": Project(ONE, {"chat_template": "qwen3"}, family="qwen3-vl"),
    "chat_template gemma3": Project(ONE, {"chat_template": "gemma3"}),
    "unknown chat_template": Project(ONE, {"chat_template": "qwen2_5_vl"}),
    "no learning_rate": Project(ONE, {"learning_rate": UNSET}),
    "two warm-ups": Project(ONE, {"warmup_steps": 1, "warmup_ratio": 0.1}),
    "evaluation with no rows": Project(ONE, {"val_set_size": 0.0, "eval_steps": 5}),
    "all rows held out": Project(ONE, {"val_set_size": 10}),
    "no type": Project(ONE, {"datasets.0.type": UNSET}),
    "type sharegpt": Project(CHATS["ShareGPT"], {"datasets.0.type": "sharegpt"}),
    "missing dataset": Project(ONE, {"datasets.0.path": "data/train.jsonl"}),
    "path json": Project(ONE, {"datasets.0.path": "json", "datasets.0.data_files": "train.jsonl"}),
    "split of a file": Project(ONE, {"datasets.0.split": "test"}),
    "wrong ds_type": Project(ONE, {"datasets.0.ds_type": "json"}, "train.parquet"),
    "folder": Project(ONE, {"datasets.0.path": "data"}, "data/train.jsonl"),
    "folder with no training split": Project(ONE, {"datasets.0.path": "data"}, "data/test.jsonl"),
    "data_files": Project(ONE, {"datasets.0.path": "data", "datasets.0.data_files": ["data/a.jsonl"]}, "data/a.jsonl"),
    "data_files from the folder": Project(
        ONE, {"datasets.0.path": "data", "datasets.0.data_files": "a.jsonl"}, "data/a.jsonl"
    ),
    "data_files in Parquet": Project(
        ONE, {"datasets.0.path": "data", "datasets.0.data_files": "data/*.parquet"}, "data/a.parquet"
    ),
    "test_datasets": Project(ONE, {"test_datasets": [{"path": "train.jsonl", "type": "chat_template"}]}),
    "image_size": Project(CHATS["listed image"], {"image_size": [280, 140]}),
}

EASYR1_CONFIG = {
    "data": {"prompt_key": "problem", "max_prompt_length": 1024, "rollout_batch_size": 1},
    "worker": {"actor": {"global_batch_size": 1, "model": {}}, "rollout": {"n": 16}},
}


def problem(question="<image>What is it?", **columns):
    return {"problem": question, "answer": ANSWER, **columns}


def wrapped(source, rows=None):
    """Return an EasyR1 project whose `format_prompt` is this template."""
    return Project(rows or ASKED, {"data.format_prompt": "format.jinja"}, others={"format.jinja": source})


ASKED, WATCHED = [problem(images=[PHOTO])], [problem("<video>What is it?", videos=[CLIP])]
LONG = [*ASKED, problem(images=[LARGE])]
EASYR1 = {
    "image": Project(ASKED),
    "two images": Project([problem("<image><image>Which?", images=[PHOTO, SMALL])]),
    "no marker": Project([problem("What is it?", images=[PHOTO])]),
    "spare marker": Project([problem("<image><image>Which?", images=[PHOTO])]),
    "marker with no image": Project([*ASKED, problem(images=[])]),
    "text row with an empty column": Project([*ASKED, problem("Why?", images=[])]),
    "text row with no column": Project([*ASKED, problem("Why?")]),
    "text alone": Project([problem("Why?")]),
    "images as a string": Project([problem(images=PHOTO)]),
    "image column": Project([problem(image=[PHOTO])]),
    "image_key": Project([problem(image=[PHOTO])], {"data.image_key": "image"}),
    "image_key that no row has": Project(ASKED, {"data.image_key": "photos"}),
    "image_key of another name": Project([problem(photos=[PHOTO])], {"data.image_key": "photos"}),
    "misnamed column": Project([problem(photos=[PHOTO])]),
    "image as an object": Project([problem(images=[{"image": PHOTO}])]),
    "bytes in Parquet": Project([problem(images=[embedded_image()])], file="train.parquet"),
    "missing file": Project([problem(images=["gone.jpg"])]),
    "file URL": Project([problem(images=[f"file://{PHOTO}"])]),
    "image_dir": Project([problem(images=[f"../{PHOTO}"])], {"data.image_dir": "data"}, "data/train.jsonl"),
    "image_dir that does not exist": Project(ASKED, {"data.image_dir": "gone"}),
    "prompt_key that no row has": Project(ASKED, {"data.prompt_key": UNSET}),
    "answer_key that no row has": Project(ASKED, {"data.answer_key": "solution"}),
    "number as the answer": Project(
        [problem(images=[PHOTO], answer=4, solution=ANSWER)], {"data.answer_key": "solution"}
    ),
    "turns as the prompt": Project([problem(turns("<image>What?")[:1], images=[PHOTO])]),
    "null prompt": Project([*ASKED, problem(None, images=[PHOTO])]),
    "messages": Project([plain("<image>What is it?", images=[PHOTO])]),
    "video": Project(WATCHED),
    "video under Qwen3-VL": Project(
        WATCHED, {"data.video_fps": 4.0, "data.max_prompt_length": 4096}, family="qwen3-vl"
    ),
    "video beside an images column": Project([row | {"images": []} for row in WATCHED]),
    "video with no pixel limits": Project(WATCHED, {"data.min_pixels": None}),
    "no pixel limits": Project(ASKED, {"data.min_pixels": None, "data.max_pixels": None}),
    "limits the wrong way round": Project(ASKED, {"data.min_pixels": 262144, "data.max_pixels": 100352}),
    "long row, filtered": Project(LONG),
    "long row, cut": Project(LONG, {"data.filter_overlong_prompts": False}),
    "only long rows": Project(LONG[1:]),
    "too few rows": Project(ASKED, {"data.rollout_batch_size": 4}),
    "too few rows after the filter": Project(LONG, {"data.rollout_batch_size": 2}),
    "format_prompt": wrapped("{{ content | trim }} Think first."),
    "format_prompt with the marker": wrapped("<image>{{ content }}", [problem("What is it?", images=[PHOTO])]),
    "format_prompt with a second marker": wrapped("<image>{{ content }}"),
    "format_prompt with another name": wrapped("{{ problem }} Think first."),
    "format_prompt that is not Jinja": wrapped("{{ content }} Put it in \\boxed{{}."),
    "format_prompt that reads the words": wrapped("{{ content.split('?')[0] }}!"),
    "format_prompt that does not exist": Project(ASKED, {"data.format_prompt": "gone.jinja"}),
    "split of a file": Project(ASKED, {"data.val_files": "train.jsonl@test"}),
    "split train": Project(ASKED, {"data.train_files": "train.jsonl@train"}),
    "list of files": Project(ASKED, {"data.train_files": ["train.jsonl"]}),
    "missing dataset": Project(ASKED, {"data.train_files": "data/train.jsonl"}),
    "only long rows to validate on": Project(
        ASKED, {"data.val_files": "val.jsonl"}, others={"val.jsonl": json.dumps(LONG[1])}
    ),
    "folder": Project(ASKED, {"data.train_files": "data@train"}, "data/train.jsonl"),
    "folder with no such split": Project(ASKED, {"data.val_files": "data@test"}, "data/train.jsonl"),
}
PROJECTS = {"unsloth": UNSLOTH, "axolotl": AXOLOTL, "easyr1": EASYR1}


def write(trainer: str, project: Project, model: str, media: Path) -> None:
    """Write the project into the working folder, with its config as train.yaml."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import yaml

    for name in MEDIA:
        Path(name).symlink_to(media / name)
    (file := Path(project.file)).parent.mkdir(exist_ok=True)
    if file.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(project.rows), file)
    else:
        file.write_text("".join(json.dumps(row) + "\n" for row in project.rows))
    for name, words in project.others.items():
        Path(name).write_text(words)
    if trainer == "unsloth":
        return
    if trainer == "axolotl":
        config, paths = AXOLOTL_CONFIG, {"base_model": model, "datasets.0.path": project.file}
    else:
        config, paths = EASYR1_CONFIG, dict.fromkeys(("data.train_files", "data.val_files"), project.file)
        paths["worker.actor.model.model_path"] = model
    config = json.loads(json.dumps(config))
    for dotted, value in (paths | project.changes).items():
        *above, key = (int(part) if part.isdigit() else part for part in dotted.split("."))
        inner = config
        for part in above:
            inner = inner[part]
        if value is UNSET:
            inner.pop(key)
        else:
            inner.update({key: value})
    Path("train.yaml").write_text(yaml.safe_dump(config))
