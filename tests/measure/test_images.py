"""The fast engine against the real processor, on image files."""

import random

import pytest
from PIL import Image

from support.processors import FAMILIES, load
from support.rows import chat, process, write_jsonl

TEXTS = [
    "What is it?",
    "\n\n  two  spaces \t",
    "猫は何ですか 🙂",
    "cafe\u0301 12345",
    "it's <|box_start|>(1,2)<|box_end|>",
    "",
]


def sizes(chance, factor, number):
    def tie():
        return factor * chance.randint(0, 14) + factor // 2 + chance.choice((0, 0, -1, 1))

    def thin():
        short = chance.randint(1, 24)
        return short, short * chance.choice((50, 199, 200)) + chance.choice((0, 0, 1))

    makers = [
        lambda: (tie(), tie()),
        lambda: (tie(), chance.randint(1, 500)),
        lambda: (chance.randint(1, 40), chance.randint(1, 40)),
        lambda: (chance.randint(20, 700), chance.randint(20, 700)),
        thin,
    ]
    drawn = {(chance.randint(3000, 5000), chance.randint(2000, 4500))}
    while len(drawn) < number:
        size = chance.choice(makers)()
        drawn.add(size if chance.random() < 0.5 else size[::-1])
    return sorted(drawn)


def compare(vllint, folder, model, chance, number, limits):
    processor = load(model)
    rows = []
    for width, height in sizes(chance, processor.image_processor.patch_size * 2, number):
        Image.new("1", (width, height)).save(folder / f"{width}x{height}.png")
        names = [f"{width}x{height}.png"] + (rows[-1]["images"][:1] if rows and chance.random() < 0.1 else [])
        question = "".join(chance.choice(TEXTS) + "<image>" for _ in names) + chance.choice(TEXTS)
        rows.append(chat(question, chance.choice(TEXTS), images=names))
    flags, options = [], {"do_rescale": False, "do_normalize": False}
    if limits:
        flags = ["--min-pixels", limits[0], "--max-pixels", limits[1]]
        options["size"] = {"shortest_edge": limits[0], "longest_edge": limits[1]}
    counts = vllint("count", write_jsonl(folder / "data.jsonl", rows), "--model", model, *flags).lines
    refused = 0
    for row, count in zip(rows, counts, strict=True):
        try:
            real = process(processor, row, folder, **options)
        except ValueError as error:
            assert "aspect ratio" in str(error)
            assert count["length"] is None and "aspect ratio" in count["error"], row
            refused += 1
            continue
        ids = real["input_ids"][0]
        assert [item["grid_thw"] for item in count["media"]] == real["image_grid_thw"].tolist(), row
        assert sum(item["tokens"] for item in count["media"]) == ids.count(processor.image_token_id), row
        assert count["length"] == len(ids), row
    assert refused < number / 4


@pytest.mark.parametrize("limits", [None, (3136, 50176), (1, 1500), (100_003, 100_003)], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_grids_and_lengths_on_2400_sizes(vllint, tmp_path, tiny, family, limits):
    compare(vllint, tmp_path, tiny(family), random.Random(f"{family}{limits}"), 200, limits)


@pytest.mark.parametrize("limits", [None, (3136, 200_704)], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_with_the_full_processors_on_2100_sizes(vllint, tmp_path, reference_data, family, limits):
    compare(vllint, tmp_path, reference_data / "processors" / family, random.Random(f"{limits}{family}"), 350, limits)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_preset_has_its_models_settings_and_ids(reference_data, family):
    from vllint.core.settings import Settings
    from vllint.models import load_model

    preset = load_model(family, Settings())
    folder = load_model(str(reference_data / "processors" / family), Settings())
    assert (preset.family.image, preset.family.video) == (folder.family.image, folder.family.video)
    tokenizer = load(reference_data / "processors" / family).tokenizer
    assert preset.token_ids == {token: tokenizer.convert_tokens_to_ids(token) for token in preset.token_ids}
    stamp = "<1234567890.5 seconds>"
    assert "".join(preset.timestamp_pieces[token] for token in tokenizer.encode(stamp)) == stamp
