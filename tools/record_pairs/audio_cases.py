"""Seeded rows with audio, and their files."""

import random
import re
import zlib
from fractions import Fraction
from itertools import groupby
from pathlib import Path

from record_trainers import cases
from vllint.models.model import Model

# By suffix: the container, the codec and its options.
FORMS = {
    "wav": ("wav", "pcm_s16le", {}),
    "float.wav": ("wav", "pcm_f32le", {}),
    "adpcm.wav": ("wav", "adpcm_ms", {}),
    "flac": ("flac", "flac", {}),
    "mp3": ("mp3", "libmp3lame", {}),
    "bare.mp3": ("mp3", "libmp3lame", {"write_xing": "0"}),
    "opus": ("ogg", "libopus", {}),
    "m4a": ("ipod", "aac", {}),
    "aac": ("adts", "aac", {}),
    "mka": ("matroska", "flac", {}),
    "ogg": None,  # PyAV's wheels have no libvorbis
}
CLIPS = {
    "a.wav": (16000, 1, 16000), "b.wav": (16000, 1, 16481), "c.wav": (44100, 2, 70561), "d.flac": (22050, 1, 33296),
    "e.mp3": (44100, 2, 101430), "f.bare.mp3": (32000, 1, 40000), "g.ogg": (48000, 1, 54240),
    "h.opus": (48000, 2, 77777), "i.m4a": (44100, 1, 60000), "j.wav": (8000, 1, 4641), "k.flac": (8000, 1, 248000),
    "l.wav": (16000, 1, 1441),
}  # fmt: skip
VIDEOS = {"loud.mp4": 3.0, "long.mp4": 5.5}
PAIRS = (
    *(("hf", name) for name in ("qwen2.5-omni", "qwen3-omni", "qwen2-audio", "gemma4", "gemma3n")),
    ("llamafactory", "qwen2.5-omni", "qwen2_omni"),
    ("llamafactory", "qwen3-omni", "qwen3_omni_nothink"),
    ("llamafactory", "qwen2-audio", "qwen2_audio"),
    ("llamafactory", "gemma3n", "gemma3n"),
    ("llamafactory", "gemma4", "gemma4n"),
    ("swift", "qwen2.5-omni", "qwen2_5_omni"),
    ("swift", "qwen3-omni", "qwen3_omni"),
    ("swift", "qwen2-audio", "qwen2_audio"),
    ("swift", "gemma3n", "gemma3n"),
    ("swift", "gemma4", "gemma4_nothinking"),
)
_WORDS = ("the cat sat", "Why?", "dogs ran, barking.", "猫", "a red mat\n", " ")
_LIMITS = (40, 64, 96, 160, 256, 512, 2048)


def write_audio(path: Path, rate: int, channels: int, samples: int) -> Path:
    """Write noise in the format that the name's suffix has in FORMS."""
    import av
    import soundfile

    if (form := FORMS[path.name.partition(".")[2]]) is None:
        soundfile.write(path, _noise(channels, samples).T, rate)
        return path
    with av.open(str(path), "w", form[0], options=form[2]) as container:
        _add_audio(container, container.add_stream(form[1], rate, layout=("mono", "stereo")[channels - 1]), samples)
    return path


def write_video(path: Path, seconds: float) -> Path:
    """Write a video with an audio track."""
    import av
    import numpy as np

    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 4, width=84, height=56)
        audio = container.add_stream("aac", 22050, layout="mono")
        for index in range(int(seconds * 4)):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.full((56, 84, 3), index, np.uint8))))
        container.mux(video.encode())
        _add_audio(container, audio, int(seconds * 22050))
    return path


def _noise(channels: int, samples: int):
    import numpy as np

    return np.random.default_rng(samples).uniform(-0.1, 0.1, (channels, samples)).astype(np.float32)


def _add_audio(container, stream, samples: int) -> None:
    import av

    frame = av.AudioFrame.from_ndarray(_noise(stream.layout.nb_channels, samples), "fltp", stream.layout.name)
    frame.sample_rate, frame.pts, frame.time_base = stream.rate, 0, Fraction(1, stream.rate)
    container.mux(stream.encode(frame) + stream.encode())


def write_media(folder: Path) -> None:
    for name, shape in CLIPS.items():
        write_audio(folder / name, *shape)
    for name, seconds in VIDEOS.items():
        write_video(folder / name, seconds)


def variants(trainer: str, folder: str) -> list[tuple[dict, dict]]:
    """Return the settings that a pair's rows take turns among, as in pairs.VARIANTS."""
    cuts = {"truncation_strategy": "right"} if trainer == "swift" else {}
    return [({}, {}), ({"audio_in_video": True} if "omni" in folder else {}, cuts)]


def case(chance: random.Random, folder: str, variant: int, trainer: str) -> cases.Case:
    takes_video_audio = bool(variant) and "omni" in folder
    kinds = ["audio"] * 4
    if folder != "qwen2-audio":
        kinds.append("image")
    if "omni" in folder:
        kinds += ["video"] * (1 + 3 * variant)
    row = {"messages": [], "images": [], "videos": [], "audios": []}
    for _ in range(chance.choice((1, 1, 2))):
        parts = [chance.choice(_WORDS)]
        for kind in chance.choices(kinds, k=chance.choice((0, 1, 1, 1, 2))):
            names = {"audio": [*CLIPS, "loud.mp4"], "image": ["126x98.jpg"], "video": [*VIDEOS, *VIDEOS, "a.mp4"]}
            row[f"{kind}s"].append(name := chance.choice(names[kind]))
            parts.append(f"<{kind}>")
            if kind == "video" and takes_video_audio and trainer == "llamafactory" and chance.random() < 0.9:
                row["audios"].append(name)
                parts += [chance.choice(("", "", "Why?")), "<audio>"]
        question = "".join([*parts[chance.randrange(2) :], chance.choice(_WORDS)])
        answer = " ".join(chance.choices(_WORDS[:4], k=chance.randrange(1, 12)))
        row["messages"] += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    if trainer != "hf" and (slip := chance.random()) < 0.16:
        if slip < 0.08:
            row["audios"].append("a.wav")
        else:
            row["messages"][0]["content"] += "<audio>"
    return cases.Case(
        {key: value for key, value in row.items() if value or trainer == "hf"}, chance.choice(_LIMITS), variant
    )


def typed(row: dict) -> list[dict]:
    """Return the row's messages with their markers as typed parts."""
    pools = {f"<{kind}>": (kind, iter(row.get(f"{kind}s", ()))) for kind in ("image", "video", "audio")}

    def part(piece: str) -> dict:
        kind, pool = pools.get(piece, ("text", iter([piece])))
        return {"type": kind, kind: next(pool)}

    pieces = (filter(None, re.split(f"({'|'.join(pools)})", turn["content"])) for turn in row["messages"])
    return [turn | {"content": list(map(part, texts))} for turn, texts in zip(row["messages"], pieces, strict=True)]


def checksum(ids: list[int], model: Model) -> int:
    """Hash the ids, ignoring the order in which the placeholders of a video and of its audio alternate."""
    pads = {model.token_ids.get(model.family.pad(kind)) for kind in ("video", "audio")}
    runs = (list(run) for _, run in groupby(ids, pads.__contains__))
    return zlib.crc32(str([token for run in runs for token in (sorted(run) if run[0] in pads else run)]).encode())
