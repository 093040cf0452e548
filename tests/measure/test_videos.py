"""The fast engine against the real processor, on frame counts, rates and real video files."""

import random

import pytest
import torch
from transformers import AutoProcessor

from support.media import ffmpeg, write_image, write_video
from support.processors import load
from support.rows import chat, process, write_jsonl
from vllint.core.findings import Failure
from vllint.core.settings import Settings
from vllint.media.kinds.base import MediaInfo
from vllint.models import load_model

SOURCE = "-f lavfi -i testsrc=s=96x64:r=30000/1001:d=4"
SPARSE = r"-vf select=lt(n\,30)+not(mod(n\,7)) -vsync vfr"
RECIPES = [
    *(f"{SOURCE} plain.{suffix}" for suffix in ("mp4", "mkv", "webm", "avi", "mov", "gif")),
    *(f"{SOURCE} {SPARSE} variable.{suffix}" for suffix in ("mp4", "mkv", "webm", "avi")),
    *(f"{SOURCE} -f lavfi -i sine=d=6 longer-audio.{suffix}" for suffix in ("mp4", "mkv")),
    f"{SOURCE} -c:v libx264 h264.avi",
    f"{SOURCE} -g 20 -movflags frag_keyframe+empty_moov fragmented.mp4",
    "-ss 1.3 -i plain.mp4 -c copy trimmed.mp4",
    "-ss 1.3 -i plain.mp4 -t 1 -c copy trimmed-at-both-ends.mp4",
    "-f lavfi -i testsrc=s=50x90:r=7:d=13 slow.mkv",
    "-f lavfi -i testsrc=s=64x64:r=25 -frames:v 3 three-frames.mp4",
]


@pytest.fixture(scope="module")
def clips(tmp_path_factory, needs_ffmpeg):
    folder = tmp_path_factory.mktemp("clips")
    for recipe in RECIPES:
        ffmpeg(folder, recipe)
    turned = [write_video(folder / f"turned-{angle}.mp4", 12, width=160, rotation=angle) for angle in (90, 180, -90)]
    return folder, [recipe.split()[-1] for recipe in RECIPES] + turned


@pytest.mark.parametrize("fps", [None, 3.0])
def test_real_files(vllint, tmp_path, clips, any_model, fps):
    folder, names = clips
    picture = write_image(folder, "100x70.png")
    rows = [chat("Look: <video> what happens?", videos=[name]) for name in names]
    rows.append(chat("<video><video> and <image><video>", videos=names[-5:-2], images=[picture]))
    flags, options = (["--fps", fps], {"fps": fps}) if fps else ([], {})
    data = write_jsonl(tmp_path / "data.jsonl", rows)
    counts = vllint("count", data, "--model", any_model, "--media-root", folder, *flags).lines
    for row, count in zip(rows, counts, strict=True):
        real = process(load(any_model), row, folder, **options)
        assert [one["grid_thw"] for one in count["media"] if one["kind"] == "video"] == real["video_grid_thw"].tolist()
        assert count["length"] == len(real["input_ids"][0]), row
    assert [item["kind"] for item in counts[-1]["media"]] == ["video", "video", "image", "video"]


def test_frame_counts_rates_and_limits(any_model):
    processor, chance = AutoProcessor.from_pretrained(any_model), random.Random(any_model.name.rstrip("0123456789"))
    video, outcomes = processor.video_processor, set()
    family = load_model(str(any_model), Settings()).family
    defaults = (video.fps, video.do_sample_frames, video.size["shortest_edge"])
    for _ in range(150):
        frames = chance.choice((chance.randint(1, 9), chance.randint(10, 300), 230))
        rate = chance.choice((30.0, 30000 / 1001, 25.0, 1.0, 120.0, chance.uniform(0.5, 60)))
        width, height = chance.choice(((chance.randint(5, 130), chance.randint(5, 130)), (1100, 5), (48, 80)))
        settings = Settings(
            fps=chance.choice((None, 2.0, 0.5, 7.3)),
            max_frames=chance.choice((768, 33, 8, 3)),
            video_max_pixels=chance.choice((5000, 20_000, 300_000)),
        )
        video.fps, video.max_frames = settings.fps or defaults[0], settings.max_frames
        layout = family.with_settings(settings).layout("video", MediaInfo(width, height, "", frames, rate))
        try:
            real = processor(
                text="<|vision_start|><|video_pad|><|vision_end|>",
                videos=[torch.zeros(1, 3, height, width, dtype=torch.uint8).expand(frames, -1, -1, -1)],
                video_metadata=[{"total_num_frames": frames, "fps": rate}],
                do_sample_frames=bool(settings.fps) or defaults[1],
                size={"shortest_edge": defaults[2], "longest_edge": settings.video_max_pixels},
                input_data_format="channels_first",
            )
        except (ValueError, IndexError, ZeroDivisionError):
            assert isinstance(layout, Failure), (frames, rate, width, height, settings)
            outcomes.add("raised")
            continue
        assert not isinstance(layout, Failure), (layout, frames, rate, settings)
        assert list(layout.grid) == real["video_grid_thw"][0].tolist(), (frames, rate, width, height, settings)
        expanded = layout.text.replace("<|video_pad|>", "<|video_pad|>" * layout.runs[0])
        assert expanded == processor.tokenizer.decode(real["input_ids"][0])
        outcomes.add("processed")
    assert outcomes == {"raised", "processed"}


def test_the_sampling_fault_of_qwen2_5_is_foreseen(scan, tmp_path, tiny, needs_ffmpeg):
    row = chat("<video>", videos=[write_video(tmp_path / "clip.mp4", 230, fps=30)])
    with pytest.raises(IndexError):
        process(load(tiny("qwen2.5-vl")), row, tmp_path, fps=2)
    for engine in ("fast", "processor"):
        assert scan([row], "--fps", 2, "--engine", engine, model=tiny("qwen2.5-vl")).errors == ["trainer-crash"]


def test_a_list_of_frames(vllint, scan, tmp_path, tiny):
    frames = [str(tmp_path / write_image(tmp_path, f"{index}-90x60.png")) for index in range(3)]
    row = chat([{"type": "video", "video": frames}], [{"type": "text", "text": "A cat."}])
    real = load(tiny("qwen2-vl")).apply_chat_template(row["messages"], tokenize=True)
    data = write_jsonl(tmp_path / "data.jsonl", [row])
    assert vllint("count", data, "--model", tiny("qwen2-vl")).lines[0]["length"] == len(real[0])
    with pytest.raises(ValueError, match="do_sample_frames"):
        load(tiny("qwen3-vl")).apply_chat_template(row["messages"], tokenize=True)
    assert scan(data, model=tiny("qwen3-vl")).errors == ["trainer-crash"]
