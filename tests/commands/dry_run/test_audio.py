"""`verify` and `dry-run` on audio. A dry run reports each row whose ids or labels differ from vllint's."""

import shutil
import sys

import pytest
import yaml

from record_pairs.audio_cases import write_audio, write_video
from support.rows import chat, write_jsonl


@pytest.fixture
def rows(here, needs_ffmpeg):
    write_video(here / "loud.mp4", 3)
    names = [write_audio(here / name, 44100, 2, 50000).name for name in ("a.mp3", "b.m4a")]
    return [chat("<audio>What?", audios=names[:1]), chat("<audio> or <audio>?", audios=names)]


def summary_of(result):
    assert (result.status, result.findings, result.unchecked) == (0, [], {}), result.out + result.err
    return result.json["summary"]["dry_run"]


@pytest.mark.parametrize("family", ["qwen2-audio", "qwen3-omni", "gemma4"])
def test_both_engines_agree(vllint, here, folder_of, rows, family):
    data = write_jsonl(here / "data.jsonl", rows)
    counts = [vllint("count", data, "-m", folder_of(family), "--engine", one).lines for one in ("fast", "processor")]
    assert counts[0] == counts[1] and all(line["length"] for line in counts[0])
    assert vllint("verify", data, "-m", folder_of(family)).status == 0


def test_a_step_of_the_plain_model(vllint, here, folder_of, rows):
    data = write_jsonl(here / "data.jsonl", [*rows, chat("<video>What?", videos=["loud.mp4"])])
    flags = "-m", folder_of("qwen2.5-omni"), "--audio-in-video", "--step", "--python", sys.executable
    assert summary_of(vllint("dry-run", data, *flags, "--format", "json"))["stepped_rows"] == 3


@pytest.mark.xdist_group("llamafactory")
@pytest.mark.parametrize(("demo", "count"), [("mllm_audio_demo", 3), ("mllm_video_audio_demo", 3)])
def test_llamafactorys_demos(vllint, here, folder_of, python_of, reference_data, demo, count):
    for source in ("llamafactory/data", "llamafactory-omni"):
        shutil.copytree(reference_data / "real-data" / source, here / "data", dirs_exist_ok=True)
    settings = {"model_name_or_path": str(folder_of("qwen2.5-omni")), "template": "qwen2_omni", "dataset": demo}
    settings |= {"stage": "sft", "do_train": True, "use_audio_in_video": "video" in demo, "cutoff_len": 4096}
    (here / "train.yaml").write_text(yaml.safe_dump(settings))
    flags = "--train-config", "train.yaml", "--format", "json"
    assert vllint("scan", *flags).findings == []
    assert summary_of(vllint("dry-run", *flags, "--python", python_of("llamafactory")))["rows"] == count


@pytest.mark.xdist_group("swift")
def test_swift(vllint, here, folder_of, python_of, rows):
    data = write_jsonl(here / "data.jsonl", [*rows, chat("<video>What?", videos=["loud.mp4"])])
    flags = "-m", folder_of("qwen2.5-omni"), "--trainer", "swift", "--audio-in-video", "--python", python_of("swift")
    assert summary_of(vllint("dry-run", data, *flags, "--format", "json"))["rows"] == 3
