"""decord 0.6.0 against torchcodec 1.0, as ms-swift 4.6.0 and qwen-vl-utils 0.0.14 use them."""

from pathlib import Path

import av
import pytest

from support.grounding import outcomes, real_outcomes
from support.media import ffmpeg, write_video
from support.rows import chat, write_jsonl

VARIABLE = "FORCE_QWENVL_VIDEO_READER"
SOURCE = "-f lavfi -i testsrc=s=96x64:r=25:d=4"
SWIFT = ("--trainer", "swift")


@pytest.fixture(autouse=True)
def clips(here, monkeypatch):
    """The trimmed one shows the last 20 of its 100 frames."""
    monkeypatch.delenv(VARIABLE, raising=False)
    write_video(here / "streamed.webm", 20, live="1")
    write_video(here / "plain.mp4", 100)
    with av.open("plain.mp4") as whole, av.open("trimmed.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for index, packet in enumerate(packet for packet in whole.demux() if packet.size):
            packet.pts = packet.dts = packet.pts - 80 * packet.duration
            packet.stream, packet.is_keyframe = stream, not index
            trimmed.mux(packet)


def row(name):
    return chat("<video>What?", videos=[name])


def told(result):
    return [(finding["rule"], finding["severity"]) for finding in result.findings]


@pytest.mark.parametrize("trainer", ["swift", "qwen-vl-utils", "verl", "easyr1"])
@pytest.mark.parametrize(("reader", "severities"), [(None, ["warning"]), ("decord", ["error"]), ("torchcodec", [])])
def test_a_clip_that_only_decord_fails_on(scan, monkeypatch, trainer, reader, severities):
    if reader:
        monkeypatch.setenv(VARIABLE, reader)
    asked = {"prompt": "<video>What?", "answer": "A cat."} if trainer == "easyr1" else {}
    if trainer == "verl":
        asked = {"prompt": [{"role": "user", "content": "<video>What?"}]}
    rows = [asked | {"videos": ["streamed.webm"]} if asked else row("streamed.webm")]
    result = scan(rows, "--trainer", trainer, "--max-length", "9000", model="qwen2.5-vl")
    assert told(result) == [("trainer-crash", severity) for severity in severities]


@pytest.mark.parametrize("trainer", ["hf", "llamafactory"])
def test_the_variable_is_not_for_other_trainers(scan, monkeypatch, trainer):
    monkeypatch.setenv(VARIABLE, "decord")
    assert "trainer-crash" not in scan([row("streamed.webm")], "--trainer", trainer, model="qwen2.5-vl").rules


def test_unsloth_has_its_own_variable(scan, monkeypatch):
    rows = [chat([{"type": "video", "video": "streamed.webm"}], [{"type": "text", "text": "A cat."}])]
    monkeypatch.setenv(VARIABLE, "decord")
    assert told(scan(rows, "--trainer", "unsloth")) == [("trainer-crash", "warning")]
    monkeypatch.setenv("FORCE_UNSLOTH_VIDEO_READER", "decord")
    assert told(scan(rows, "--trainer", "unsloth")) == [("trainer-crash", "error")]


def test_a_reader_that_is_not_modelled(scan, monkeypatch):
    monkeypatch.setenv(VARIABLE, "torchvision")
    result = scan([row("streamed.webm")], *SWIFT)
    assert result.errors == [] and any(VARIABLE in reason for reason in result.unchecked.values())


def test_a_verdict_on_length_needs_both_readers(scan, monkeypatch):
    def verdict(limit):
        result = scan([row("trimmed.mp4")], "--trainer", "qwen-vl-utils", "--max-length", limit, model="qwen2.5-vl")
        return result.errors, VARIABLE in result.unchecked.get("truncated-media", "")

    lost = ["truncated-media"], False
    assert [verdict(limit) for limit in (100, 800, 5000)] == [lost, ([], True), ([], False)]
    monkeypatch.setenv(VARIABLE, "decord")
    assert verdict(800) == lost
    monkeypatch.setenv(VARIABLE, "torchcodec")
    assert verdict(800) == ([], False)


def test_a_script_names_the_reader(vllint):
    write_jsonl(Path("d.jsonl"), [row("streamed.webm"), row("plain.mp4"), row("plain.mp4")])
    Path("train.sh").write_text(f"{VARIABLE}=decord swift sft --dataset d.jsonl --max_length 4096\n")
    result = vllint("scan", "--train-config", "train.sh", "--model", "qwen3-vl", "--format", "json")
    assert result.errors == ["trainer-crash"]


def test_a_clip_in_which_a_seek_misses(scan, here, monkeypatch, needs_ffmpeg):
    ffmpeg(here, "-f lavfi -i testsrc=d=3:s=128x96:r=10 -pix_fmt yuv420p -c:v libx264 -g 5 a.ts")
    assert told(scan([row("a.ts")], *SWIFT, "--decode")) == [("trainer-crash", "warning")]
    for reader, severity in ("torchcodec", "error"), ("decord", "warning"):
        monkeypatch.setenv(VARIABLE, reader)
        assert told(scan([row("a.ts")], *SWIFT, "--decode")) == [("trainer-crash", severity)]


@pytest.mark.slow
def test_clips_against_the_real_one(vllint, here, monkeypatch, python_of, reference_data, needs_ffmpeg):
    made = {"av1.mp4": "-c:v libaom-av1 -cpu-used 8", "a.gif": "", "a.mkv": "", "a.avi": "", "a.ogv": ""}
    made["uneven.webm"] = "-vf select=lt(n\\,30)+not(mod(n\\,5)) -fps_mode vfr -c:v libvpx"
    for name, options in made.items():
        ffmpeg(here, f"{SOURCE} {options} {name}")
    names = ["streamed.webm", "plain.mp4", "trimmed.mp4", *made]
    write_jsonl(Path("d.jsonl"), [row(name) | {"channel": str(index)} for index, name in enumerate(names)])
    model = reference_data / "processors/qwen3-vl"
    run = {"model": model, "type": "qwen3_vl", "template": "qwen3_vl", "path": "d.jsonl"}
    runs = [run | {"reader": reader} for reader in ("decord", "torchcodec")]
    real = real_outcomes(python_of("swift"), runs)
    assert sum(first != second for first, second in zip(*real, strict=True)) == 6
    for run, expected in zip(runs, real, strict=True):
        monkeypatch.setenv(VARIABLE, run["reader"])
        assert outcomes(vllint, "d.jsonl", *SWIFT, "--model", model) == expected
