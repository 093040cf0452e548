"""The datasets that the benchmarks run on. All are seeded."""

import io
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path

import av
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

START, END, PAD = 151652, 151653, 151655


def _texts(model: str) -> Iterator[tuple[str, str]]:
    """About 300 tokens a row, from 20,000 of the model's own words and as many compounds, by Zipf's law.

    A few words repeated would flatter any tokenizer that has a cache.
    """
    from transformers import AutoTokenizer

    vocabulary = sorted(AutoTokenizer.from_pretrained(model).get_vocab().items(), key=lambda entry: entry[1])
    words = [
        token[1:] for token, _ in vocabulary if token[0] == "\u0120" and token[1:].isalpha() and token[1:].isascii()
    ][:20_000]
    chance = random.Random(0)
    words += [chance.choice(words) + chance.choice(words) for _ in words]
    weights, total = [], 0.0
    for rank in range(len(words)):
        weights.append(total := total + 1 / (rank + 3))

    def sentences(number: int) -> str:
        return " ".join(
            " ".join(chance.choices(words, cum_weights=weights, k=12)).capitalize() + "." for _ in range(number)
        )

    while True:
        yield sentences(2), sentences(19)


def _chat(question: str, answer: str, **media: list[str]) -> str:
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return json.dumps({"messages": turns, **media}) + "\n"


def write_chats(folder: Path, model: str, rows: int, own_files: int) -> Path:
    """Each of the first `own_files` rows has its own 640x480 JPEG; later rows go through those again."""
    picture = io.BytesIO()
    Image.frombytes("RGB", (40, 30), random.Random(0).randbytes(3600)).resize((640, 480)).save(picture, "JPEG")
    for index in range(min(rows, own_files)):
        (folder / f"{index}.jpg").write_bytes(picture.getvalue())
    with open(folder / "chats.jsonl", "w") as data:
        for index, (question, answer) in zip(range(rows), _texts(model), strict=False):
            data.write(_chat(f"<image>{question}", answer, images=[f"{index % own_files}.jpg"]))
    return folder / "chats.jsonl"


def write_repeated(source: Path, name: str, rows: int, faulty_share: float = 0) -> Path:
    """`source`'s rows, round and round. The faulty ones lose their marker."""
    lines = source.read_text().splitlines(keepends=True)
    with open(source.with_name(name), "w") as data:
        for index in range(rows):
            is_faulty = int((index + 1) * faulty_share) > int(index * faulty_share)
            line = lines[index % len(lines)]
            data.write(line.replace("<image>", "") if is_faulty else line)
    return source.with_name(name)


def write_stored(folder: Path, rows: int) -> tuple[Path, Path]:
    """Rows of 2,000 tokens with their labels, masks and grid, as JSON Lines and as Parquet."""
    chance, group = random.Random(0), []
    for _ in range(1000):
        prompt = [
            *chance.choices(range(150_000), k=20),
            START,
            *[PAD] * 391,
            END,
            *chance.choices(range(150_000), k=87),
        ]
        answer = chance.choices(range(150_000), k=1500)
        ids = prompt + answer
        row = {"input_ids": ids, "labels": [-100] * len(prompt) + answer, "attention_mask": [1] * len(ids)}
        group.append(row | {"image_grid_thw": [[1, 34, 46]]})
    text, table = "".join(json.dumps(row) + "\n" for row in group), pa.Table.from_pylist(group)
    with (
        open(folder / "stored.jsonl", "w") as lines,
        pq.ParquetWriter(folder / "stored.parquet", table.schema) as writer,
    ):
        for _ in range(rows // 1000):
            lines.write(text)
            writer.write_table(table)
    return folder / "stored.jsonl", folder / "stored.parquet"


def write_videos(folder: Path, clips: int) -> Path:
    """One minute of 640x360 H.264 at 30 frames a second, under a name for each row."""
    scene = Image.frombytes("RGB", (160, 23), random.Random(0).randbytes(160 * 23 * 3)).resize((2560, 360))
    with av.open(str(folder / "0.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "veryfast"})
        stream.width, stream.height = 640, 360
        for frame in range(1800):
            container.mux(stream.encode(av.VideoFrame.from_image(scene.crop((frame, 0, frame + 640, 360)))))
        container.mux(stream.encode())
    for index in range(1, clips):
        os.link(folder / "0.mp4", folder / f"{index}.mp4")
    rows = (_chat("<video>What happens?", "It pans.", videos=[f"{index}.mp4"]) for index in range(clips))
    (folder / "videos.jsonl").write_text("".join(rows))
    return folder / "videos.jsonl"
