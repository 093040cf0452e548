"""Samples and tokens of seeded clips, against torchcodec, torchaudio, librosa and the real processors."""

import json
import random
import subprocess

import pytest
from transformers import AutoProcessor
from transformers.audio_utils import load_audio

from record_pairs.audio_cases import FORMS, write_audio
from support.media import ffmpeg
from support.rows import chat, write_jsonl
from vllint.core.settings import Settings
from vllint.measure.trainer import audio as sounds
from vllint.media.library import MediaLibrary

pytestmark = pytest.mark.xdist_group("audio lengths")
RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
LOADERS = {
    "llamafactory": (
        sounds.by_torchaudio,
        "import torchaudio as ta\ndef load(path): return ta.functional.resample(*ta.load(path), 16000).shape[1]",
    ),
    "swift": (sounds.by_librosa, "import librosa\ndef load(path): return len(librosa.load(path, sr=16000)[0])"),
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory, needs_ffmpeg):
    """Two in three end within two samples of where a frame, and so perhaps a token, is added."""
    folder, chance, paths = tmp_path_factory.mktemp("clips"), random.Random(0), []
    for index in range(330):
        suffix = list(FORMS)[index % len(FORMS)]
        rate = chance.choice((8000, 16000, 24000, 48000) if suffix == "opus" else RATES)
        rate = chance.choice((rate, 96000, 37800)) if suffix in ("wav", "flac") else rate
        samples = chance.randrange(4, 100) * 320 + (chance.randrange(-2, 3) if index % 3 else chance.randrange(320))
        paths.append(write_audio(folder / f"{index}.{suffix}", rate, chance.choice((1, 2)), samples * rate // 16000))
    # Trimmed without encoding, a file keeps its old header, or starts before time zero.
    for index, suffix in enumerate(["flac", "opus", "ogg", "mp3", "m4a"] * 6):
        rate = chance.choice((16000, 48000) if suffix == "opus" else RATES)
        whole = write_audio(folder / f"whole{index}.{suffix}", rate, 1, 3 * rate)
        start, seconds = chance.choice((0, chance.uniform(0.2, 1.5))), chance.uniform(0.6, 2.5)
        ffmpeg(folder, f"-ss {start:.3f} -i {whole.name} -t {seconds:.3f} -c copy cut{index}.{suffix}")
        paths.append(folder / f"cut{index}.{suffix}")
    return [str(path) for path in paths]


@pytest.fixture(scope="module")
def waveforms(clips):
    return [load_audio(path, 16000) for path in clips]


def wrong_counts(clips, loader, real, **settings):
    library = MediaLibrary(("",), "", Settings(**settings))
    ours = (loader(library.probe("audio", path).audio, 16000) for path in clips)
    return [(path[-14:], one, other) for path, one, other in zip(clips, ours, real, strict=True) if one != other]


@pytest.mark.parametrize("decode", [False, True])
def test_samples_are_those_of_transformers(clips, waveforms, decode):
    assert not wrong_counts(clips, sounds.by_torchcodec, map(len, waveforms), decode=decode)


@pytest.mark.parametrize("trainer", LOADERS)
def test_samples_are_those_of_each_trainers_loader(clips, python_of, trainer):
    loader, code = LOADERS[trainer]
    # librosa starts an FFmpeg for each of these.
    clips = [path for index, path in enumerate(clips) if index < 66 or not path.endswith(("m4a", "aac", "mka"))]
    code += "\nimport sys; print(list(map(load, sys.argv[1:])))"
    real = subprocess.run([python_of(trainer), "-W", "ignore", "-c", code, *clips], capture_output=True, text=True)
    assert real.returncode == 0, real.stderr[-2000:]
    assert not wrong_counts(clips, loader, json.loads(real.stdout))


@pytest.mark.parametrize("family", ["qwen2-audio", "qwen2.5-omni", "qwen3-omni", "gemma4", "gemma3n"])
def test_tokens_are_the_processors(vllint, tmp_path, clips, waveforms, folder_of, family):
    processor = AutoProcessor.from_pretrained(folder_of(family))
    pad = processor.tokenizer.convert_tokens_to_ids(processor.audio_token)
    # All clips are under 4 s, so padding them to 30 or 300 would only take longer.
    options = {"max_length": 64000} if family in ("qwen2-audio", "qwen2.5-omni") else {}
    step = 10 if family == "gemma3n" else 1
    real = [
        list(processor(text=[processor.audio_token], audio=[one], audio_kwargs=options)["input_ids"][0]).count(pad)
        for one in waveforms[::step]
    ]
    data = write_jsonl(tmp_path / "data.jsonl", [chat("<audio>", audios=[path]) for path in clips[::step]])
    assert [line["media"][0]["tokens"] for line in vllint("count", data, "-m", folder_of(family)).lines] == real
