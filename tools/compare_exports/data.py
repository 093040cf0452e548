"""Seeded datasets with images and video, in the forms that the two trainers read."""

import io
import json
import random
from pathlib import Path

import av
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

_WORDS = ["the", "cat", "sat", "on", "a", "red", "mat", "Why?", "3.14", "猫", "naïve", "🙂", "\n", "  ", "it's", "x=1;"]
_IMAGES, _CLIPS, _FRAMES = 24, 4, 4
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}, "above": {"type": "number"}}}
_TOOL = {"type": "function", "function": {"name": "weather", "description": "Looks it up", "parameters": _PARAMETERS}}
_CALL = {"name": "weather", "arguments": {"city": "Zürich", "above": 0.5}}
_SHAREGPT = {"formatting": "sharegpt"}
_OPENAI_TAGS = {"role_tag": "role", "content_tag": "content", "observation_tag": "tool", "function_tag": "function"}
_OPENAI_TAGS |= {f"{role}_tag": role for role in ("user", "assistant", "system")}


def write(folder: Path, rows: int, seed: int = 0) -> None:
    """Write the datasets and their media. `main` has `rows` rows; the others are small, and each has its own form."""
    chance, data = random.Random(seed), folder / "data"
    (data / "media").mkdir(parents=True, exist_ok=True)
    _write_media(data / "media", chance)

    def some(number: int, **options) -> list[dict]:
        return [_conversation(chance, **options) for _ in range(number)]

    # LLaMA-Factory types a column by its first rows, in each worker's stretch.
    main = [_conversation(chance, kind="video" if index % 10 == 0 else None) for index in range(rows)]
    for row in main[7::50]:
        row["conversations"].insert(-1, {"from": "human", "value": "Twice."})  # which LLaMA-Factory drops
    photos = some(40, kind="image")
    files = {
        "main.jsonl": main,
        "photos.json": photos,
        "held.jsonl": some(12, kind="image"),
        "frames.jsonl": some(6, kind="frames"),
        "long.jsonl": some(60, kind="text", words=150) + some(20, kind="image", words=10),
        "alpaca.jsonl": [_as_alpaca(row) for row in some(25, kind="image")],
        "tools.jsonl": [_with_tools(chance) for _ in range(8)],
        "pairs.jsonl": [row | {"rejected_response": _text(chance, 40)} for row in some(30, kind="image")],
        "parts.jsonl": [_as_parts(row) for row in some(10, kind="image")],
        **{f"shards/{name}.parquet": some(7, kind="image") for name in "cab"},
        "embedded.parquet": [_embedded(row, data) for row in some(8, kind="image")],
        "clips.jsonl": [  # Gemma 4 takes 32 frames
            row | {"videos": [f"media/{_CLIPS + row['id'] % 2}.mp4"]} for row in some(8, kind="video")
        ],
        "text.jsonl": some(30, kind="text", words=60),
    }
    # ms-swift looks for frames from the working directory alone.
    files["frames-here.jsonl"] = [
        row | {"videos": [[f"data/{frame}" for frame in row["videos"][0]]]} for row in files["frames.jsonl"]
    ]
    for name, content in files.items():
        _write_rows(data / name, content)
    image = {"_type": "List", "feature": {"_type": "Image"}}
    table = pq.read_table(data / "embedded.parquet")
    notes = {"huggingface": json.dumps({"info": {"features": {"images": image}}})}
    pq.write_table(table.replace_schema_metadata(notes), data / "decoded.parquet")
    (data / "dataset_info.json").write_text(json.dumps(_entries()))


def _entries() -> dict:
    """Return LLaMA-Factory's dataset_info.json for these files."""

    def entry(file: str, *media: str, **more) -> dict:
        columns = {"messages": "conversations"} | {kind: kind for kind in media}
        return _SHAREGPT | {"file_name": file, "columns": columns} | more

    alpaca = {"prompt": "instruction", "query": "input", "response": "output", "history": "history", "images": "image"}
    openai = {"formatting": "openai", "columns": {"messages": "messages", "tools": "tools"}, "tags": _OPENAI_TAGS}
    return {
        "main": entry("main.jsonl", "images", "videos"),
        "clips": entry("clips.jsonl", "images", "videos"),
        "text": entry("text.jsonl"),
        "frames": entry("frames.jsonl", "videos"),
        "few": entry("photos.json", "images", num_samples=15),
        "many": entry("held.jsonl", "images", num_samples=29),
        "alpaca": {"file_name": "alpaca.jsonl", "columns": alpaca},
        "tools": {"file_name": "tools.jsonl"} | openai,
        "shards": entry("shards", "images"),
        **{Path(file).stem: entry(file, "images") for file in ("photos.json", "held.jsonl", "long.jsonl")},
        **{name: entry(f"{name}.parquet", "images") for name in ("embedded", "decoded")},
    }


def _write_media(folder: Path, chance: random.Random) -> None:
    def noise(width: int, height: int) -> Image.Image:
        return Image.frombytes("RGB", (4, 4), chance.randbytes(48)).resize((width, height))

    for number in range(_IMAGES):
        noise(chance.randint(30, 220), chance.randint(30, 220)).save(folder / _image(number))
    for number in range(_FRAMES):
        noise(96, 64).save(folder / f"frame{number}.png")
    for number in range(_CLIPS + 2):
        with av.open(str(folder / f"{number}.mp4"), "w") as container:
            stream = container.add_stream("mpeg4", rate=4)
            stream.width, stream.height = 64 + 16 * number, 64
            for _ in range(6 + 2 * number if number < _CLIPS else 9 * number):
                container.mux(stream.encode(av.VideoFrame.from_image(noise(stream.width, 64))))
            container.mux(stream.encode())


def _image(number: int) -> str:
    return f"{number}.{'png' if number % 3 else 'jpg'}"


def _text(chance: random.Random, most: int) -> str:
    return " ".join([*chance.choices(_WORDS, k=chance.randint(0, most)), "end."])


def _conversation(chance: random.Random, kind: str | None = None, words: int = 30) -> dict:
    kind = kind or chance.choice(("image", "image", "image", "text"))
    turns, media = [], {"images": [], "videos": []}
    if chance.random() < 0.2:
        turns.append({"from": "system", "value": _text(chance, 5)})
    for exchange in range(chance.choice((1, 1, 2, 3))):
        markers = ""
        if kind in ("video", "frames") and not exchange:
            frames = [f"media/frame{number}.png" for number in range(_FRAMES)]
            media["videos"].append(frames if kind == "frames" else f"media/{chance.randrange(_CLIPS)}.mp4")
            markers = "<video>"
        if kind != "text" and kind != "frames" and chance.random() < (1 if kind == "image" and not exchange else 0.3):
            media["images"].append(f"media/{_image(chance.randrange(_IMAGES))}")
            markers += "<image>"
        thought = "<think>\nHm.\n</think>\n\n" if chance.random() < 0.1 else ""
        turns.append({"from": "human", "value": markers + _text(chance, words // 3)})
        turns.append({"from": "gpt", "value": thought + _text(chance, words)})
    return {"id": chance.getrandbits(32), "conversations": turns, **media}


def _as_alpaca(row: dict) -> dict:
    *history, question, answer = [
        turn["value"].replace("<image>", "") for turn in row["conversations"] if turn["from"] != "system"
    ]
    asked = {"instruction": f"<image>{question}", "input": "Briefly." if row["id"] % 2 else "", "output": answer}
    return asked | {"history": list(zip(history[::2], history[1::2], strict=True)), "image": row["images"][0]}


def _as_parts(row: dict) -> dict:
    question, answer = (turn["value"].replace("<image>", "") for turn in row["conversations"][-2:])
    parts = [{"type": "image", "image": row["images"][0]}, {"type": "text", "text": question}]
    turns = [{"role": "user", "content": parts}, {"role": "assistant", "content": answer, "loss": True}]
    return {"messages": turns, "channel": "parts", "options": ["a", "b"]}


def _with_tools(chance: random.Random) -> dict:
    call = {"id": "1", "type": "function", "function": _CALL}
    turns = [
        {"role": "user", "content": _text(chance, 9)},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": _text(chance, 5), "tool_call_id": "1"},
        {"role": "assistant", "content": _text(chance, 9)},
    ]
    return {"messages": turns, "tools": json.dumps([_TOOL])}


def _embedded(row: dict, data: Path) -> dict:
    """Embed the row's images as PNG, which `datasets` encodes again without a loss."""

    def content(path: str) -> bytes:
        Image.open(data / path).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return {
        "conversations": row["conversations"],
        "images": [{"bytes": content(path), "path": None} for path in row["images"]],
    }


def _write_rows(path: Path, rows: list[dict]) -> None:
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
