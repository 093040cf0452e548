import numpy as np
import pytest

from support.media import write_image
from support.processors import load
from support.rows import chat, process, write_jsonl


@pytest.fixture
def rows(tmp_path):
    sides = [64, 200, 300, 400, 500, 700]
    rows = [chat("<image>", "cat " * side, images=[write_image(tmp_path, f"{side}x{side}.png")]) for side in sides]
    return [*rows, chat("Hi"), chat("7" * 300 + "<image>", images=rows[-1]["images"])]


def test_every_figure_against_the_real_processor(vllint, tmp_path, tiny, rows):
    folder, processor = tiny("qwen3-vl"), load(tiny("qwen3-vl"))
    data = write_jsonl(tmp_path / "data.jsonl", [*rows, "{", chat("<image>", images=["absent.png"])])
    stats = vllint("stats", data, "--model", folder, "--format", "json").json

    def real(pixels):
        return [
            process(processor, row, tmp_path, size={"shortest_edge": 4096, "longest_edge": pixels})["input_ids"][0]
            for row in rows
        ]

    now = real(512 * 1024)
    lengths = [len(ids) for ids in now]
    assert (stats["rows"], stats["measured_rows"], stats["modalities"]) == (10, 8, {"image": 8, "text": 1})
    assert stats["length"]["total"] == sum(lengths)
    assert stats["length"]["p50"] == np.percentile(lengths, 50, method="inverted_cdf")
    assert stats["visual_tokens"]["total"] == sum(ids.count(processor.image_token_id) for ids in now)
    assert sum(one["rows"] for one in stats["histogram"]) == 8
    assert stats["longest"][0]["row"] == lengths.index(max(lengths))
    assert stats["recommendation"]["max_length"] >= max(lengths)
    by_pixels = {pixels: real(pixels) for pixels in {one["max_pixels"] for one in stats["candidates"]}}
    assert len(by_pixels) > 1
    for one in stats["candidates"]:
        tails = [ids[one["max_length"] :] for ids in by_pixels[one["max_pixels"]]]
        media = sum(processor.vision_end_token_id in tail for tail in tails)
        fit = tails.count([])
        assert (one["fit"], one["lose_text"], one["lose_media"]) == pytest.approx(
            (fit / 8, (8 - fit - media) / 8, media / 8)
        )


def test_the_advice_for_a_given_limit_holds(vllint, scan, tmp_path, tiny):
    data = write_jsonl(tmp_path / "data.jsonl", [chat("<image>", images=[write_image(tmp_path, "700x700.png")])])
    flags = (
        vllint("stats", data, "--model", tiny("qwen3-vl"), "--max-length", 300)
        .out.splitlines()[-1]
        .split(": ")[1]
        .split()[:4]
    )
    assert flags[:3] == ["--max-length", "300", "--max-pixels"]
    assert scan(data, *flags, model=tiny("qwen3-vl")).findings == []


def test_a_preset_says_that_it_gives_bounds(vllint, tmp_path, rows):
    assert "upper bounds" in vllint("stats", write_jsonl(tmp_path / "data.jsonl", rows)).out
